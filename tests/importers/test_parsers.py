import contextlib
from datetime import datetime, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfbot.importers.dates import parse_date
from perfbot.importers.spreadsheet import mark_shown, parse_number
from perfbot.units import parse_unit


@pytest.mark.parametrize(
    ("text", "metric", "name", "two", "higher"),
    [
        ("ns/op", "latency", "s", 2e-9, False),
        ("μs", "latency", "s", 2e-6, False),
        ("Milliseconds", "latency", "s", 0.002, False),
        ("min", "latency", "s", 120, False),
        ("seconds/token", "per_token_latency", "s", 2, False),
        ("ops/ms", "throughput", "ops/s", 2000, True),
        ("Requests per minute", "throughput", "requests/s", 2 / 60, True),
        ("MB/s", "throughput", "MB/s", 2, True),
        ("FPS", "throughput", "fps", 2, True),
        ("MB", "peak_memory", "bytes", 2e6, False),
        ("MiB", "peak_memory", "bytes", 2**21, False),
        ("B/op", "memory", "bytes", 2, False),
        ("kWh", "energy", "J", 7.2e6, False),
        ("allocs/op", "value", "allocs/op", 2, False),
    ],
)
def test_units(text, metric, name, two, higher):
    unit = parse_unit(text)
    assert (unit.metric, unit.name, unit.convert(2), unit.higher_is_better) == (metric, name, two, higher)


@given(
    st.floats(0, 1e12),
    st.sampled_from([".2f", ",.3f", ",.0f", ".3E", ""]),
    st.sampled_from([("point", ",."), ("comma", ".,"), ("comma", "\xa0,"), ("point", "'.")]),
)
def test_a_number_never_shows_the_wrong_mark_and_reads_back(value, style, locale):
    english = format(value, style)
    mark, symbols = locale
    text = english.translate(str.maketrans(",.", symbols))
    assert mark_shown(text) in (mark, None)
    assert parse_number(text, mark) == float(english.replace(",", ""))


@given(
    st.datetimes(datetime(1971, 1, 1), datetime(2068, 1, 1)),
    st.sampled_from(
        [
            ("%Y-%m-%d %H:%M:%S UTC", None),
            ("%Y/%m/%d-%H:%M:%S", None),
            ("%Y%m%d_%H%M%S", None),
            ("%d.%m.%y %H:%M:%S", None),
            ("%m/%d/%Y %I:%M:%S %p", "mdy"),
            ("%d/%m/%Y, %H:%M:%S", "dmy"),
            ("%a, %d %b %Y %H:%M:%S +0000", None),
            ("%d. %m. %Y %H:%M:%S", None),
            ("%B %d, %Y at %H:%M:%S", None),
        ]
    ),
)
def test_a_date_reads_back(moment, spelling):
    moment = moment.replace(microsecond=0, tzinfo=timezone.utc)
    assert parse_date(moment.strftime(spelling[0]), spelling[1]) == moment.timestamp()


@given(st.text("0123456789²٣.,:/-+ eETZapmjn'", max_size=24))
def test_any_text_is_read_or_refused(text):
    with contextlib.suppress(ValueError):
        assert parse_date(text) >= 0
    with contextlib.suppress(ValueError):
        assert isinstance(parse_number(text, mark_shown(text)), float | None)
    assert parse_unit(text).metric
