"""The comparisons of an unfinished bisection, kept under `.perfbot/bisect/` so that it can resume."""

import hashlib
import itertools
import logging
from collections.abc import Callable
from pathlib import Path

import msgspec

from perfbot.records import Comparison
from perfbot.store import Store

log = logging.getLogger(__name__)


class SavedSteps:
    def __init__(self, root: Path, identity: object) -> None:
        """Only a bisection with the same `identity` takes up what this one leaves."""
        self.store = Store(root)
        key = hashlib.sha256(repr(identity).encode()).hexdigest()[:24]
        self.path = self.store.folder / "bisect" / f"{key}.json"
        # By the number of the step, and its question.
        self.entries: dict[str, Comparison] = {}
        self.numbers = itertools.count()

    def resume(self) -> None:
        try:
            self.entries = msgspec.json.decode(self.path.read_bytes(), type=dict[str, Comparison])
            log.info(f"Resuming after step {len(self.entries)}. --restart starts again.")
        except FileNotFoundError:
            pass
        except (msgspec.MsgspecError, UnicodeError):
            log.warning("The saved steps of this bisection are damaged. Starting again.")

    def recall(self, question: str, measure: Callable[[], Comparison]) -> Comparison:
        """The next saved comparison if it answers this question, and otherwise a new one."""
        key = f"{next(self.numbers)} {question}"
        if key not in self.entries:
            comparison = measure()
            if comparison.interrupted:
                raise KeyboardInterrupt
            self.entries[key] = comparison
            with self.store.writing():
                self.path.parent.mkdir(exist_ok=True)
                draft = self.path.with_suffix(".draft")
                draft.write_bytes(msgspec.json.encode(self.entries))
                draft.replace(self.path)
        return self.entries[key]

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
