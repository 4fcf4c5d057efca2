"""A script in any language, which is judged on the figures that it prints."""

import contextlib
import json
import math
import re
from collections.abc import Iterator
from typing import Any

from perfbot import secrets
from perfbot.benchmarks.program import Program, ProgramWorkload
from perfbot.errors import BenchmarkError
from perfbot.metrics import BUILT_IN, COMMAND_TIME, MetricKind, leads
from perfbot.runtime import clock, recording
from perfbot.units import unit_of_name

# Of an object, or of a list of objects. Logs are full of other brackets. An inner one is met only in broken JSON.
JSON_START = re.compile(r'(?P<inner>":\s*|},\s*)?(\[\s*)?\{\s*"')


class Command(Program):
    """Set `command`. It runs once on each side in a round, and is never stopped midway."""

    # No further run is made for the energy meter.
    iterations = 1
    # Each run is a fresh process, so a warm-up would be wasted, and the first call is the round's only one.
    _is_timed = False

    def read(self, output: str) -> Any:
        """Is given the standard output. Override it to call `perfbot.record`, and to return what is to be checked."""
        for name, value in _numbers(_last_json(output)):
            unit = unit_of_name(name)
            # A built-in name, such as `latency`, tells the direction too.
            decides = unit.higher_is_better is not None or name in BUILT_IN
            kind = MetricKind(
                unit.name, bool(unit.higher_is_better), decides=decides, leads=decides and leads(name)
            )
            recording.add(name, kind, [unit.convert(value)])

    def _workload(self) -> ProgramWorkload:
        return CommandWorkload(self)


class CommandWorkload(ProgramWorkload):
    benchmark: Command

    def call(self) -> Any:
        start = clock.now()
        self.start()
        if self.process.wait():
            raise self.death()
        seconds = clock.now() - start
        output = self.streams[0].read_text("utf-8", errors="replace")
        result = self.benchmark.read(output)
        if result is None and not recording.kinds():
            ending = secrets.mask(output[-2000:])[-300:].strip()
            self.warnings.append(
                "It printed no figures that could be read, so only its wall time was measured. Print JSON, or write "
                f"`read`.\nIts last output: {ending or '(none)'}"
            )
        recording.add(COMMAND_TIME, BUILT_IN[COMMAND_TIME], [seconds])
        return result


def _last_json(output: str) -> Any:
    document, position, problem = None, 0, None
    while match := JSON_START.search(output, position):
        position = match.end()
        if match["inner"]:
            continue
        try:
            document, position = json.JSONDecoder().raw_decode(output, match.start())
            problem = None
        except json.JSONDecodeError as error:
            # In the middle of a line, it is more likely part of a log.
            problem = error if output[match.start() - 1 : match.start()] in "\n" else problem
    if problem:
        raise BenchmarkError(
            f"The JSON that it printed last is not valid ({problem}). Correct it, or write `read`."
        )
    return document


def _numbers(value: Any, path: str = "") -> Iterator[tuple[str, float]]:
    """Yield each number under its path, such as `blur.mean_ms`. A list of numbers gives several values of one name."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _numbers(item, f"{path}.{key}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _numbers(item, f"{path}.{index}" if isinstance(item, dict) else path)
    elif isinstance(value, str) and unit_of_name(path[1:]).higher_is_better is not None:
        # A shell script often quotes its numbers.
        with contextlib.suppress(ValueError):
            yield from _numbers(float(value), path)
    elif type(value) in (int, float) and math.isfinite(value):
        yield path[1:], value
