"""Drives cases in this process, which is far cheaper than a worker for each."""

import pytest
import torch

from perfbot.measure import outputs
from perfbot.worker.cases import Case
from perfbot.worker.session import Session


def measure(kind, path, variant="eager", **values):
    """Makes the checked call and two timed ones. Outputs are written to `path`, and to `path` with `-last`."""
    # A workload switches gradients on or off for its whole process.
    with torch.enable_grad(), pytest.MonkeyPatch.context() as patch:
        patch.setattr("tempfile.tempdir", str(path.parent))
        session = Session(Case(kind.__name__, kind, kind, variant, {"device": "cpu", **values}))
        session.setup()
        work = session.prepare(str(path))["work"]
        samples = session.turn(samples=2, batch=1)["samples"]
        return {"work": work, "samples": samples, **session.finish(f"{path}-last")}


def problem(expected, actual):
    return outputs.compare(expected, actual, None).problem
