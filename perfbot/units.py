"""Other tools' units as perfbot's, and which way is better in them. Both halves import this."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple


class Unit(NamedTuple):
    metric: str
    name: str
    # None where the unit does not say.
    higher_is_better: bool | None = False
    # A fraction, because 12.3 / 1000 is nearer to 0.0123 than 12.3 * 0.001 is.
    times: float = 1
    over: float = 1
    signed: bool = False

    def convert(self, value: float) -> float:
        return value * self.times / self.over


def _spellings(table: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
    return {name: fraction for names, fraction in table.items() for name in names.split()}


TIMES = _spellings(
    {
        "ps psec picosecond picoseconds": (1, 1e12),
        "ns nsec nsecs nanos nanosecond nanoseconds": (1, 1e9),
        "us μs usec μsec usecs micros microsecond microseconds": (1, 1e6),
        "ms msec msecs millis millisecond milliseconds": (1, 1e3),
        "s sec secs second seconds": (1, 1),
        "min mins minute minutes": (60, 1),
        "h hr hrs hour hours": (3600, 1),
    }
)
SIZES = _spellings(
    {
        "b byte bytes": (1, 1),
        "kb kbyte kbytes kilobyte kilobytes": (1e3, 1),
        "mb mbyte mbytes megabyte megabytes": (1e6, 1),
        "gb gbyte gbytes gigabyte gigabytes": (1e9, 1),
        "tb terabyte terabytes": (1e12, 1),
        "kib kibibyte kibibytes": (2**10, 1),
        "mib mebibyte mebibytes": (2**20, 1),
        "gib gibibyte gibibytes": (2**30, 1),
        "tib tebibyte tebibytes": (2**40, 1),
    }
)
ENERGIES = _spellings(
    {"mj": (1, 1e3), "j joule joules": (1, 1), "kj": (1e3, 1), "wh": (3600, 1), "kwh": (3.6e6, 1)}
)
# Rates whose names do not show it.
RATES = re.compile(r"[kmgt]?(hz|flops|bps|iops)|fps|qps|rps|tps|ops|tops|rpm")
# These, too, and any of them with words after it, as in "TFLOPS per GPU".
MORE_RATES = re.compile(
    rf"{RATES.pattern}|[kmgtp](flops?|ips|ops|qps|tps)|[cdeipsw]ps|[qtw]pm|rtfx|throughput"
)
PER_TIME = re.compile(rf"(?:/|\bper\b).*\b(?:{'|'.join(TIMES)}|days?)\b|\b(?:s|sec)\^?[-−]1\b")
# More of these in a second is no gain, unless they are the work itself.
UNWANTED = re.compile(
    r"err|fail|fault|miss|drop|timeout|retr(y|ies)|alloc|cost|usd|eur\b|dollar|[$€£]|^k?j\b|joule"
)
COSTS = re.compile(r"allocs?|allocations?|instructions?|cycles?")
TIME_PER = {"token": "per_token_latency", "tok": "per_token_latency", "step": "step_latency"}
# The endings of a script's figures that are better lower, with their units.
ENDINGS = {
    "ns": "ns",
    "us": "us",
    "ms": "ms",
    "s": "s",
    "seconds": "s",
    "bytes": "bytes",
    "mb": "MB",
    "gb": "GB",
}


def unit_of_name(name: str) -> Unit:
    """Return the unit that a figure's name ends in, such as `blur_ms` or `tokens_per_s`. Others are plain numbers."""
    # Whatever comes before it, `per_s` must not be read as `_s`.
    spelt = re.sub(r"[\W_]*(?<![a-z])per[\W_]+|\s*/\s*", "/", name.lower())
    ending = re.findall(r"(?:[a-z0-9]*/)?[a-z]*$", spelt)[0]
    if ending in ENDINGS:
        return Unit(name, ENDINGS[ending])
    rate = parse_unit(ending)
    return rate if rate.higher_is_better else Unit(name, "count", None)


def direction_keys(case: str, benchmark: str, metric: str, unit: str) -> tuple[str, ...]:
    """Return the keys of the setting `directions` that name a metric, the narrowest first."""
    return f"{case}:{metric}", f"{benchmark}:{metric}", case, benchmark, metric, unit


@lru_cache(maxsize=1024)
def parse_unit(text: str) -> Unit:
    """A unit that is not known keeps its name and its values, under the metric `value`."""
    # NFKC makes the micro sign a Greek mu.
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    top, *rest = (part.strip() for part in re.split(r"/|[ _]per[ _]", text, maxsplit=1, flags=re.IGNORECASE))
    what, per = top.lower().rstrip("."), rest[0].lower().rstrip(".") if rest else ""
    words = re.sub(r"(?<=[a-z])(?=Per)|(?<=Per)(?=[A-Z])|_", " ", text).lower()
    first = re.split(r"[^\w]", words)[0]
    more_is_better = None if UNWANTED.search(words) else True
    if per in TIMES and what not in TIMES:
        seconds, over = TIMES[per]
        # Letter case tells MB/s from Mb/s, but nothing in tokens/s.
        counted = top if re.fullmatch(r"[kmgt]?i?b", what) else what
        return Unit("throughput", f"{counted or 1}/s", more_is_better, over, seconds)
    if what in TIMES:
        return Unit(TIME_PER.get(per, "latency"), "s", False, *TIMES[what])
    if PER_TIME.search(words) and first not in TIMES:
        return Unit("value", text, more_is_better)
    if what in SIZES:
        return Unit("memory" if per else "peak_memory", "bytes", False, *SIZES[what])
    if what in ENERGIES:
        return Unit("energy", "J", False, *ENERGIES[what])
    if per in ENERGIES:
        return Unit("efficiency", text, True)
    if not per and RATES.fullmatch(what):
        return Unit("throughput", what, True)
    if MORE_RATES.fullmatch(first):
        return Unit("value", text, True)
    return Unit("value", text, False if COSTS.fullmatch(what) else None, signed=True)
