"""Profiles as a file for speedscope: for each case and side, flame graphs of its functions, operators and kernels."""

import json
from collections.abc import Mapping

from perfbot.explain.profiles import Profile, by_stack, tally

SCHEMA = "https://www.speedscope.app/file-format-schema.json"


def render(profiles: Mapping[str, Profile]) -> str:
    """Takes the profiles by title."""
    # With the line, which can differ between the sides.
    frames: dict[tuple[str, str | None, int | None], int] = {}
    graphs = []
    for title, profile in profiles.items():
        for kind, turns in profile.turns.items():
            stacks = tally(turns, by_stack)
            samples = [
                [
                    frames.setdefault((each.name, each.file, profile.sources.line(each)), len(frames))
                    for each in stack
                ]
                for stack in stacks
            ]
            weights = [float(seconds.mean()) for seconds in stacks.values()]
            graph = {"type": "sampled", "name": f"{title}, {kind}s", "unit": "seconds", "startValue": 0}
            if samples:
                graphs.append({**graph, "endValue": sum(weights), "samples": samples, "weights": weights})
    shared = [
        {"name": name, "file": file, "line": line} if line else {"name": name} for name, file, line in frames
    ]
    return json.dumps(
        {"$schema": SCHEMA, "exporter": "perfbot", "shared": {"frames": shared}, "profiles": graphs}
    )
