"""Turns one commit's workspace into a comparison of two of its cases."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from perfbot.errors import PerfbotError, suggest
from perfbot.measure.workspace.workspace import Workspace
from perfbot.protocol import CaseSpec
from perfbot.text.names import same_case

MOST_NAMED = 5


def pair_up(space: Workspace, first: str, second: str) -> None:
    """The first runs as base, in a copy of the checkout, and the second as head."""
    base, head = (_find(name, space.specs) for name in (first, second))
    if base.is_timed != head.is_timed:
        raise PerfbotError(f"Only one of {base.id} and {head.id} is timed. Choose two cases of one kind.")
    tolerances = [spec.tolerance for spec in (base, head) if spec.tolerance is not None]
    head = replace(
        head, check_output=base.check_output and head.check_output, tolerance=max(tolerances, default=None)
    )
    space.base = structs.replace(space.head.copy_to("base"), name="base", warnings=[])
    space.specs, space.rival, space.references, space.case_count = [head], base, [], 1


def _find(name: str, specs: Sequence[CaseSpec]) -> CaseSpec:
    """By its id, or by a part that no other id holds."""
    cases = [spec for spec in specs if spec.id != spec.file]
    exact = [spec for spec in cases if same_case(spec.id) == same_case(name)]
    found = exact or [spec for spec in cases if name in spec.id]
    if not found:
        broken = next((spec.broken for spec in specs if spec.broken), None)
        remedy = broken or f"{suggest(name, (spec.id for spec in cases))} `perfbot list` shows the cases."
        raise PerfbotError(f"There is no case {name!r}. {remedy}")
    if len(found) > 1:
        some = ", ".join(spec.id for spec in found[:MOST_NAMED])
        raise PerfbotError(f"{name!r} is in the ids of {len(found)} cases, such as {some}. Give a whole id.")
    if problem := found[0].broken or found[0].unavailable:
        raise PerfbotError(f"{found[0].id} cannot run here. {problem}")
    return found[0]
