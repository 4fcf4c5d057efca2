"""One reply from the replies of all ranks: the slowest rank's times, and the sum of their work and memory."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

Reply = dict[str, Any]


def merge(replies: Sequence[Reply], *, on_gpus: bool) -> Reply:
    def combine(metric: str) -> Callable[[Iterable[float]], float]:
        # Each GPU has its own meter, while every rank on a CPU reads the same one.
        return sum if metric.endswith("_memory") or (metric == "energy" and on_gpus) else max

    def each(key: str) -> list[Any]:
        return [reply[key] for reply in replies]

    merged = dict(replies[0])
    for key in merged.keys() & {"seconds", "calls"}:
        merged[key] = max(each(key))
    if "values" in merged:
        merged["values"] = {name: combine(name)(found) for name, found in _by_name(each("values")).items()}
    if "work" in merged:
        works = [work or (1, "calls") for work in each("work")]
        merged["work"] = (sum(amount for amount, _ in works), works[0][1])
    if "warnings" in merged:
        merged["warnings"] = list(dict.fromkeys(one for warnings in each("warnings") for one in warnings))
    if "samples" in merged:
        merged["samples"] = {
            # Phases that do not line up, such as unequal numbers of steps, come from the slowest rank alone.
            name: list(map(combine(name), zip(*series, strict=True)))
            if len(set(map(len, series))) == 1
            else max(series, key=sum)
            for name, series in _by_name(each("samples")).items()
        }
        # A rank cannot tell its fellows from other programs, so no wait for a core is discounted.
        merged.update(lost=[0.0] * len(merged["lost"]), crowding=0.0, has_helpers=True)
        merged["shares_gil"] = any(reply.get("shares_gil") for reply in replies)
    return merged


def _by_name(tables: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for table in tables:
        for name, value in table.items():
            found.setdefault(name, []).append(value)
    return found
