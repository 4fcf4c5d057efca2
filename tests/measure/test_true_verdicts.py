"""Code that taking turns, or calling it again and again, would misjudge. On a simulated pair."""

import pytest

from perfbot import protocol
from perfbot.suites import Suite
from tests.measure.simulation import Case, World, compare, on_head


def loader(base_wait, head_wait, **options):
    """A step of 40 ms, and a wait for a thread that gets ahead while its side is stopped."""

    def wait(process):
        return 0 if process.was_stopped else head_wait if process.side == "head" else base_wait

    return Case(call=0.04, extra=wait, has_thread=True, **options)


@pytest.mark.parametrize(
    ("base", "head", "outcome"),
    [
        (0.01, 0.035, "regressed"),
        (0.004, 0.008, "regressed"),
        (0.03, 0, "improved"),
        (0.04, 0.04, "unchanged"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"iterations": 20}])
def test_waiting_that_turns_hide_is_measured_alone(base, head, outcome, options):
    case = compare(loader(base, head, options=options), budget=100)
    latency = case.metrics["latency"]
    assert (case.outcome, "each side ran alone" in case.warnings[0]) == (outcome, True)
    assert (latency.base, latency.head) == pytest.approx((0.04 + base, 0.04 + head), rel=0.03)


def test_a_plain_loop_that_the_budget_cut_short_leaves_no_verdict():
    outcomes = {compare(loader(0.0, 0.035), budget=budget).outcome for budget in range(2, 30)}
    assert outcomes == {"inconclusive", "regressed"}


@pytest.mark.parametrize("has_thread", [False, True])
def test_noise_seldom_sends_a_plain_case_off_alone(has_thread):
    noisy = Case(call=0.05, change=1, noise=0.3, has_thread=has_thread)
    cases = [compare(noisy, seed=seed) for seed in range(50)]
    assert {case.outcome for case in cases} == {"regressed"}
    assert sum(bool(case.warnings) for case in cases) <= 2


@pytest.mark.parametrize("call", [0.001, 0.05, 2])
def test_a_plain_loop_that_agrees_with_the_turns_is_not_repeated(call):
    trial = World({"case": Case(call=call, change=0.5, load=2)}, import_seconds=3).trials["case"]
    assert sum(round_.has_solo_latency for round_ in trial.rounds) == 1


@pytest.mark.parametrize("kind", ["error", "timeout", "unavailable"])
def test_what_fails_only_beside_its_twin_is_not_blamed(kind):
    case = compare(Case(fault=lambda process, _: process.has_twin and (kind, "Address in use.")), budget=30)
    assert (case.outcome, "Address in use" in case.warnings[0]) == ("unchanged", True)


def test_sides_that_run_alone_each_get_a_pace_that_suits_them():
    crowded = Case(call=1e-4, change=1000, fault=lambda process, _: process.has_twin and ("crowded", "Full."))
    world = World({"case": crowded})
    assert (world.outcomes["case"], world.seconds < 20) == ("regressed", True)


def renamed(own_runs=True, **options):
    def fault(process, request):
        cannot = process.side == "base" and not (process.is_own and own_runs)
        return cannot and isinstance(request, protocol.FirstCall) and ("error", "No such function.")

    return compare(Case(change=4, fault=fault, is_edited=True, **options))


def test_base_runs_its_own_benchmark_where_it_cannot_run_heads():
    case = renamed()
    assert (case.outcome, case.warnings) == (
        "regressed",
        ("Head's benchmark cannot run on base, so base ran its own.",),
    )


def test_only_what_base_lacks_is_new():
    assert renamed(is_on_base=False).outcome == "new"
    broken = renamed(own_runs=False)
    assert (broken.outcome, "It fails on base" in broken.reason) == ("inconclusive", True)


def cached(base, head, later=(1e-6, 1e-6), **options):
    """The seconds of each side's first call, and of its later ones."""
    first = {"base": base - later[0], "head": head - later[1]}
    case = Case(
        call=later[0], change=later[1] / later[0] - 1, first=lambda process: first[process.side], **options
    )
    return compare(case, budget=20)


@pytest.mark.parametrize(
    ("first", "later", "changes_input", "outcome"),
    [
        pytest.param((0.006, 0.05), (0.004, 0.0002), True, "regressed", id="a worse sort in place"),
        pytest.param((0.05, 0.006), (0.0002, 0.004), True, "regressed", id="later calls always decide"),
        pytest.param((0.05, 0.06), (5e-5, 5e-5), False, "regressed", id="memoised on both sides, and slower"),
        pytest.param(
            (0.05, 0.02), (5e-5, 5e-5), False, "unchanged", id="memoised, and a first call does not lead"
        ),
        pytest.param((0.02, 0.02), (0.02, 0.003), False, "improved", id="an honest new cache"),
        pytest.param((0.05, 0.006), (0.0002, 0.004), False, "regressed", id="a JIT taken out"),
        pytest.param((0.5, 0.5), (0.004, 0.004), False, "unchanged", id="real warm-up"),
    ],
)
def test_first_calls_decide_too(first, later, changes_input, outcome):
    case = cached(*first, later, changes_input=changes_input)
    assert (case.outcome, any("before_call" in one for one in case.warnings)) == (outcome, changes_input)


@pytest.mark.parametrize(("later", "outcome"), [(5e-5, "regressed"), (0.001, "unchanged")])
def test_a_suites_first_call_decides_only_where_later_calls_do_nothing(later, outcome):
    assert cached(0.05, 0.1, (later, later), options={"suite": Suite("pytest", "tests")}).outcome == outcome


def test_a_plain_loop_reports_none_of_the_side_costs():
    assert list(compare(Case(), budget=20).metrics) == ["latency", "throughput"]


@pytest.mark.parametrize(("budget", "outcome"), [(600, "regressed"), (20, "unchanged")])
def test_a_stall_on_every_500th_call_is_found_in_a_tenth_of_the_budget(budget, outcome):
    stalling = Case(extra=lambda process: 3 if process.side == "head" and process.calls % 500 == 0 else 0)
    assert compare(stalling, budget=budget).outcome == outcome


def test_a_plain_slowdown_needs_no_long_round():
    world = World({"case": Case(change=10)})
    assert (world.outcomes["case"], world.seconds < 10) == ("regressed", True)


def test_looking_for_rare_cost_keeps_to_its_share():
    world = World(
        {str(number): Case(call=0.02, offset=0.001, noise=0.001) for number in range(5)}, budget=200
    )
    assert set(world.outcomes.values()) == {"unchanged"}
    assert 20 < world.seconds < 20 + 5 * 4


@pytest.mark.parametrize(
    ("call", "leak", "outcome"),
    [(0.005, 1e5, "regressed"), (0.5, 5e6, "regressed"), (2e-5, 200, "regressed"), (0.005, 100, "unchanged")],
)
def test_memory_that_grows_with_each_call_is_a_regression(call, leak, outcome):
    case = compare(Case(call=call, leak=on_head(leak)), budget=200)
    assert case.outcome == outcome
    assert outcome == "unchanged" or case.metrics["memory_growth"].head == pytest.approx(leak)


def test_a_leak_that_base_has_too_is_no_regression():
    assert compare(Case(leak=lambda process: 1e5), budget=20).outcome == "unchanged"


def test_short_of_time_rounds_shrink_so_that_there_is_a_verdict():
    assert compare(Case(load=2, change=0.5), budget=21).outcome == "regressed"
