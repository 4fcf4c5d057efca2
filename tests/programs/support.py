"""Drives a program's case in the test's own process, and runs the recipes of the docs."""

import os
import subprocess
from pathlib import Path

from perfbot.runtime import recording
from tests.support import PERFBOT
from tests.test_docs import blocks


def recorded_by(kind, **options):
    """Return the values of one call, and their kinds."""
    benchmark = kind()
    vars(benchmark).update(options)
    workload = benchmark._workload()
    recording.start()
    try:
        workload.load()
        workload.call()
    finally:
        workload.close()
    return recording.take(), recording.kinds()


def follow_recipe(page, project, change=lambda script: script):
    env = {**os.environ, "PATH": f"{Path(PERFBOT[0]).parent}{os.pathsep}{os.environ['PATH']}"}
    script = change(blocks(page, "sh")[0])
    return subprocess.run(["bash", "-ec", script], cwd=project.root, env=env, capture_output=True, text=True)
