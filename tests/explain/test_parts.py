from types import SimpleNamespace

import numpy as np
import pytest

from perfbot.explain.profiles import Profile, Row
from perfbot.explain.ranking import Ranking
from perfbot.explain.sources import OUTSIDE, Function, is_edited
from perfbot.source_files import SourceFile
from perfbot.worker.profiling_torch import summarize

CODE = """\
LIMIT = 1
class A:
    @property
    def x(self):
        return LIMIT
    @x.setter
    def x(self, v): pass
"""


def test_functions_with_one_name_stay_apart():
    assert [SourceFile(CODE.encode()).enclosing(line) for line in (1, 3, 5, 6)] == [
        None,
        ("A.x", 0),
        ("A.x", 0),
        ("A.x", 1),
    ]


@pytest.mark.parametrize(
    ("old", "new", "is_edit"),
    [
        ("return LIMIT", '"""Doc."""\n        return (LIMIT)  # Why.', False),
        ("pass", "print()", False),
        ("LIMIT = 1", "LIMIT = 2", True),
        ("@property", "@functools.cache", True),
    ],
)
def test_what_counts_as_an_edit(old, new, is_edit):
    before, after = (SourceFile(text.encode()) for text in (CODE, CODE.replace(old, new)))
    assert is_edited(before, after, ("A.x", 0)) == is_edit


def test_an_edit_inside_a_nested_function_is_that_functions_alone():
    code = b"def outer():\n    def inner(): return 1\n    return inner"
    before, after = SourceFile(code), SourceFile(code.replace(b"1", b"2"))
    assert [key for key in after.functions if is_edited(before, after, key)] == [("outer.inner", 0)]


def simulated_causes(random, base, head, edited):
    """From the seconds of each chain of calls, on a machine whose speed swings from turn to turn."""
    functions = sorted({name for chain in head for name in chain.split()})
    profiles = []
    for side, chains in enumerate((base, head)):
        code = "".join(f"def {name}(): return {side * (name in edited)}\n" for name in functions)
        source = SourceFile(code.encode())
        profiles.append(Profile(SimpleNamespace(of=lambda _, source=source: source, line=lambda _: 1)))
        for speed in random.lognormal(0, 0.15, 24):
            rows = [Row((OUTSIDE,), None, 0, 0)]
            for chain, usual in chains.items():
                stack = (OUTSIDE, *(Function("a.py", name) for name in chain.split()))
                seconds = usual * speed * random.lognormal(0, 0.1)
                rows.append(Row(stack, 1, 1, seconds, seconds))
            profiles[-1].turns["function"].append(rows)
    return [cause.name for cause in Ranking(*profiles).causes()]


def test_the_edited_function_is_named_through_a_shared_helper_and_past_a_noisy_wrapper():
    random = np.random.default_rng(0)
    shared = {
        "run": 0.01,
        "run a": 0.01,
        "run a helper": 2,
        "run b": 0.01,
        "run b helper": 2,
        "run c": 0.01,
        "run c helper": 6,
    }
    wrapped = {"run": 10, "run a": 0.1}

    def tries(base, changes):
        return [simulated_causes(random, base, base | changes, {"a", "b"}) for _ in range(20)]

    assert sum(names[:2] == ["a", "helper"] for names in tries(shared, {"run a helper": 3})) >= 18
    assert sum(map(bool, tries(shared, {"run a helper": 3, "run b helper": 1}))) <= 2
    assert sum(names == ["a"] for names in tries(wrapped, {"run": 12, "run a": 1.1})) >= 18


def test_a_new_function_gets_what_its_caller_gained_but_not_what_moved_into_it():
    random = np.random.default_rng(0)
    base = {"run": 0.1, "run a": 0.1, "run a old": 1, "run b": 0.1}
    head = {"run": 0.1, "run a": 0.1, "run a renamed": 1, "run b": 0.1, "run b extra": 1}
    assert simulated_causes(random, base, head, {"a", "b", "renamed", "extra"})[0] == "extra"
    assert sum("renamed" in simulated_causes(random, base, head, {"a", "b"}) for _ in range(20)) <= 1


def test_a_kernel_goes_to_the_line_of_the_operator_that_launched_it():
    def event(name, start, length, device="CPU", number=0, link=0):
        values = {
            "name": name,
            "start_ns": start,
            "duration_ns": length,
            "device_type": SimpleNamespace(name=device),
            "correlation_id": number,
            "linked_correlation_id": link,
            "start_thread_id": 1,
            "is_user_annotation": False,
        }
        return SimpleNamespace(**{key: lambda value=value: value for key, value in values.items()})

    events = [
        event("aten::addmm", 12, 80, number=2),
        event("aten::linear", 10, 100, number=1),
        event("sgemm", 500, 4000, device="CUDA", link=2),
    ]
    assert summarize(events, lambda at: ("forward", at)) == [
        ["operator", "aten::linear", "forward", 10, 1, 100e-9, "aten::addmm"],
        ["kernel", "sgemm", "forward", 10, 1, 4000e-9, "aten::linear"],
    ]
