"""One test in one process. pytest runs it, and the worker's requests are answered from inside `benchmark(...)`."""

import contextlib
import warnings
from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pytest
from _pytest.logging import LogCaptureHandler
from _pytest.tmpdir import tmppath_result_key

from perfbot.errors import BenchmarkError, Unavailable
from perfbot.metrics import LATENCY
from perfbot.protocol import Finished, FirstCalled, IsSetUp, Reply, Request, SetUp, TurnTaken
from perfbot.runtime import contention
from perfbot.runtime.patches import Patch
from perfbot.runtime.seeds import seed_everything
from perfbot.worker.fresh_weights import FreshWeights
from perfbot.worker.suites.case import SuiteCase, SuiteSession
from perfbot.worker.suites.pytest_fixture import BenchmarkFixture, Call
from perfbot.worker.turns import Exchange

FIXTURE = pytest.StashKey[BenchmarkFixture]()
# For `benchmark.stats`.
KEPT_SAMPLES = 100
NOT_REPEATABLE = (
    "It fails when called more often than the test asks, as perfbot has to. "
    "Give `benchmark.pedantic` a `setup` that renews its input."
)


def uses_fixture(item: Any) -> bool:
    return not {"benchmark", "codspeed_benchmark"}.isdisjoint(getattr(item, "fixturenames", ()))


def _discard(*_: Any, **__: Any) -> None:
    pass


@dataclass(frozen=True, kw_only=True)
class PytestCase(SuiteCase):
    item: Any
    # Known once the test has come to it.
    call: Call | None = None

    def instance(self) -> Any:
        vars(self.call)["iterations"] = self.kind.iterations
        return self.call

    def answerer(self, exchange: Exchange) -> Callable[[Request[Any]], Reply]:
        return RunningTest(self, exchange).answer


class RunningTest:
    def __init__(self, case: PytestCase, exchange: Exchange) -> None:
        self.case = case
        self.exchange = exchange
        self.call: Call | None = None
        self.has_called = False
        self.finished: Finished | None = None
        # The first failure or skip that pytest reported.
        self.error: BaseException | None = None
        # Open while the fixtures and the start of the test run.
        self.preparing = contextlib.ExitStack()

    def answer(self, request: Request[Any]) -> Reply:
        """Takes `SetUp`, and returns only once the test has ended, with the reply to `Finish`."""
        assert isinstance(request, SetUp)
        self.set_up = request
        self.case.item.config.pluginmanager.register(self)
        seed_everything()
        with self.preparing:
            self.stopwatch = self.preparing.enter_context(contention.Stopwatch())
            self.preparing.enter_context(FreshWeights(self.case, request.realign).drawing())
            error = self._run(self._measure)
        # A test may count on the number of calls that it gave `pedantic`, or on fresh fixtures. Then it passes so.
        if error and self.has_called and self.call and self.call.count and not self._run(lambda _: ()):
            error = None if self.finished else Unavailable(NOT_REPEATABLE)
        if error:
            raise error
        if self.finished is None:
            cause = "The function raised an error that the test expects" if self.call else None
            raise Unavailable(f"{cause or 'The test never calls `benchmark`'}, so there is nothing to time.")
        return self.finished

    def _run(self, measure: Callable[[Call], Sequence[float]]) -> BaseException | None:
        item, self.error = self.case.item, None
        item.stash[FIXTURE] = fixture = BenchmarkFixture(item, measure)
        if not uses_fixture(item):
            item.runtest = lambda: fixture.pedantic(type(item).runtest, [item])
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        return self.error

    def _measure(self, call: Call) -> Sequence[float]:
        # A plugin may run a failed test again.
        if self.call:
            return ()
        self.preparing.close()
        self.call = call
        session = SuiteSession(replace(self.case, call=call), self.exchange)
        seconds: deque[float] = deque(maxlen=KEPT_SAMPLES)
        reply = session.answer(self.set_up)
        assert isinstance(reply, IsSetUp)
        reply = replace(reply, values={**reply.values, "setup_time": self.stopwatch.seconds})
        # pytest keeps every log record and warning, with what they refer to, which would read as a leak.
        with Patch(LogCaptureHandler, "emit", _discard), warnings.catch_warnings():
            warnings.showwarning = _discard
            while not isinstance(reply, Finished):
                reply = self._answer_in(session, self.exchange(reply))
                if isinstance(reply, FirstCalled):
                    self.has_called = True
                    seconds.append(reply.seconds)
                elif isinstance(reply, TurnTaken):
                    seconds.extend(reply.samples.get(LATENCY, ()))
        self.finished = reply
        return list(seconds)

    def _answer_in(self, session: SuiteSession, request: Request[Any]) -> Reply:
        """A test that is timed whole may use up its fixtures. From then on, it gets new ones before each call."""
        try:
            return session.answer(request)
        except (Exception, pytest.fail.Exception):
            if uses_fixture(self.case.item) or not self.has_called or session.prepares:
                raise
        session.prepares = True
        vars(self.call)["before_call"] = self._renew_fixtures
        return session.answer(request)

    def _renew_fixtures(self) -> None:
        """Those of a wider scope than the function stay."""
        item = self.case.item
        item.session._setupstate.teardown_exact(item.parent)
        # `tmp_path` takes this away as it ends, and expects a report to have put it back.
        item.stash[tmppath_result_key] = {}
        item._initrequest()
        item.session._setupstate.setup(item)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.passed or self.error:
            return
        error = call.excinfo.value if call.excinfo else BenchmarkError(str(report.longrepr))
        if hasattr(report, "wasxfail"):
            error = Unavailable(f"It is expected to fail. {report.wasxfail}")
        elif report.skipped:
            error = Unavailable(report.longrepr[2].removeprefix("Skipped: "))
        elif isinstance(error, pytest.FixtureLookupError):
            error = BenchmarkError(f"The fixture {error.argname!r} was not found. Install its plugin.")
        self.error = error
