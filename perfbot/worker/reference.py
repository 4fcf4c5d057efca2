"""Gives the output of the case that a benchmark's `check_against` names, such as dense eager."""

import gc
from typing import Any

from perfbot.worker import faults
from perfbot.worker.session import Session


class CheckedSession(Session):
    """Runs the reference itself, so that no filter or shard can leave a case unchecked."""

    def finish(self, output: str | None, *arguments: Any, **options: Any) -> dict[str, Any]:
        reply = super().finish(output, *arguments, **options)
        if not output or not (reference := self.case.reference()):
            return reply
        # Only now, when every time and peak has been taken, and with this case's memory given back.
        for name in ("workload", "benchmark", "call", "result"):
            vars(self).pop(name, None)
        gc.collect()
        try:
            session = Session(reference)
            session.setup()
            session.prepare(output=f"{output}-reference")
            session.finish(output=None)
        except Exception as error:
            fault = faults.describe(error)
            message = f"It is checked against {reference.id}, which cannot run. {fault['message']}"
            return {"fault": {**fault, "message": message}}
        return reply
