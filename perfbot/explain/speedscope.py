"""Profiles as a file for speedscope: a flame graph for each case and side, and one of its operators."""

import json
from collections import defaultdict
from collections.abc import Mapping

from perfbot.explain.profiles import Profile, Stack, shared_overheads
from perfbot.explain.sources import Function

SCHEMA = "https://www.speedscope.app/file-format-schema.json"


def render(cases: Mapping[str, tuple[Profile, Profile]]) -> str:
    # With the line, which can differ between the sides.
    frames: dict[tuple[str, str | None, int | None], int] = {}
    graphs = []

    def add(name: str, stacks: Mapping[Stack, float]) -> None:
        samples = [
            [frames.setdefault((one.name, one.file, one.line), len(frames)) for one in stack]
            for stack in stacks
        ]
        weights = list(stacks.values())
        span = {"unit": "seconds", "startValue": 0, "endValue": sum(weights)}
        graphs.append({"type": "sampled", "name": name, **span, "samples": samples, "weights": weights})

    for case, profiles in cases.items():
        for profile in profiles:
            add(f"{case}: {profile.side}, functions", profile.stacks(shared_overheads(profiles)))
        for profile in profiles:
            for kind in ("operator", "kernel"):
                if stacks := _operations(profile, kind):
                    add(f"{case}: {profile.side}, {kind}s", stacks)
    shared = [{"name": name, **({"file": file, "line": line} if file else {})} for name, file, line in frames]
    return json.dumps(
        {"$schema": SCHEMA, "exporter": "perfbot", "shared": {"frames": shared}, "profiles": graphs}
    )


def _operations(profile: Profile, kind: str) -> dict[Stack, float]:
    found: defaultdict[Stack, float] = defaultdict(float)
    for operations in profile.operations:
        for one in operations:
            if one.kind == kind:
                found[one.function, Function(None, one.name)] += one.seconds / len(profile.operations)
    return found
