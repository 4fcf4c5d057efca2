import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfbot.metrics import BUILT_IN
from perfbot.protocol import CaseSpec, Channel, Described, Exited, Finished, ProtocolError, Reply, Request

PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


def encoded(message):
    sender, receiver = socket.socketpair()
    with sender, receiver:
        Channel(sender.fileno()).send(message)
        return receiver.recv(2**16)


@given(st.dictionaries(st.text(), PLAIN, max_size=3), st.integers(1, 200))
def test_a_message_arrives_whole_after_whatever_a_killed_process_left(params, missing_bytes):
    spec = CaseSpec(id="a\nb", benchmark="a", params=params, subsets=[], devices=["cpu"], options=[], keys=[])
    one, other = socket.socketpair()
    with one, other:
        one.sendall(encoded(Described([spec], "3", {}, []))[:-missing_bytes])
        for message in (Described([spec], "3", {}, []), Finished({"x": 1}, BUILT_IN, params, 3, [], [])):
            Channel(one.fileno()).send(message)
            assert Channel(other.fileno()).receive(Reply, 5) == message


def test_silence_and_a_closed_end_are_told_apart():
    one, other = socket.socketpair()
    with one, other:
        channel = Channel(other.fileno())
        assert channel.receive(Reply, 0) is None
        Channel(one.fileno()).send(Exited(7))
        one.close()
        assert channel.receive(Reply) == Exited(7)
        with pytest.raises(EOFError):
            channel.receive(Reply, 5)


@pytest.mark.parametrize(
    ("line", "expected", "cause"),
    [
        (b"text\n", Reply, "JSONDecodeError"),
        (b"\xff\n", Reply, "UnicodeDecodeError"),
        (b"[" * 20_000 + b"\n", Reply, "RecursionError|JSONDecodeError"),
        (b"{}\n", Reply, "dict is no Reply"),
        (encoded(Exited(7)).replace(b"Exited", b"Unknown"), Reply, "Unknown"),
        (encoded(Exited(7)).replace(b"status", b"renamed"), Reply, "renamed"),
        (encoded(Exited(7)), Request, "Exited is no Request"),
    ],
    ids=["text", "bytes", "too deep", "no type", "unknown type", "unknown field", "wrong direction"],
)
def test_a_line_that_is_no_message_is_an_error_and_the_next_one_still_arrives(line, expected, cause):
    sender, receiver = socket.socketpair()
    with sender, receiver:
        sender.sendall(line + encoded(Exited(1)))
        channel = Channel(receiver.fileno())
        with pytest.raises(ProtocolError, match=cause):
            channel.receive(expected, 5)
        assert channel.receive(Reply, 5) == Exited(1)
