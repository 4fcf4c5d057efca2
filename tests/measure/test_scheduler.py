"""The scheduler's decisions, on a simulated pair."""

import math

import pytest

from perfbot import protocol
from perfbot.metrics import MetricKind
from perfbot.records import to_json
from tests.measure.simulation import Case, SimulatedClock, World, compare, on_head, one_copy


def test_each_case_gets_its_verdict_and_only_the_rounds_that_it_needs():
    changes = {"slower": 0.5, "a little": 0.04, "same": 0, "faster": -0.2, "close": 0.018}
    world = World({name: Case(change=change) for name, change in changes.items()})
    assert list(world.outcomes.values()) == ["regressed", "regressed", "unchanged", "improved", "unchanged"]
    assert world.results["slower"].rounds == 4 < world.results["close"].rounds
    for name, change in changes.items():
        low, high = world.results[name].metrics["latency"].interval
        assert low < change < high


@pytest.mark.long
def test_identical_code_with_large_process_offsets_raises_no_alarm():
    outcomes = [compare(Case(call=0.4, offset=0.05), seed=seed, budget=60).outcome for seed in range(40)]
    assert set(outcomes) <= {"unchanged", "inconclusive"}


def test_the_cases_of_a_file_share_each_rounds_import():
    world = World({str(number): Case(change=1) for number in range(10)}, import_seconds=10)
    assert world.requests["Load"] == 2 * max(case.rounds for case in world.results.values())


@pytest.mark.parametrize(("import_seconds", "is_shared"), [(0.05, False), (3, True)])
def test_an_expensive_import_serves_several_rounds_and_is_timed_once(import_seconds, is_shared):
    world = World({"case": Case(offset=0.01)}, import_seconds=import_seconds, threshold=1)
    trial = world.trials["case"]
    assert world.requests["Load"] == 2 * trial.layouts == 2 * len(trial.levels("head", "import_time"))
    assert (world.outcomes["case"], 2 * trial.layouts < len(trial.rounds)) == ("unchanged", is_shared)


def test_the_luck_of_one_import_raises_no_alarm():
    case = Case(layout=0.005, offset=0.003)
    outcomes = [compare(case, import_seconds=3, seed=seed, budget=60).outcome for seed in range(20)]
    assert not {"regressed", "improved"}.intersection(outcomes)


def test_the_luck_of_one_import_hides_no_regression():
    case = Case(call=0.05, change=0.08, layout=0.03)
    assert "unchanged" not in [
        compare(case, import_seconds=0.6, seed=seed, budget=20).outcome for seed in range(20)
    ]


@pytest.mark.parametrize("memory_share", [0, 0.6])
def test_a_slower_import_is_confirmed_in_new_interpreters(memory_share):
    assert (
        compare(Case(memory_share=memory_share), import_seconds=3, importing=on_head(3)).outcome
        == "regressed"
    )


def test_a_side_that_needs_the_whole_machine_gets_a_new_layout_in_each_round():
    trial = World({"case": Case(fault=one_copy, offset=0.01)}, import_seconds=0.6).trials["case"]
    assert (trial.judgement.outcome, trial.layouts) == ("unchanged", len(trial.rounds))


def test_a_far_slower_call_in_steps_ends_its_rounds():
    assert compare(Case(call=0.013, steps=16, change=9), budget=25).outcome == "regressed"


@pytest.mark.parametrize(("change", "outcome"), [(0, "unchanged"), (0.07, "regressed")])
def test_page_faults_that_luck_deals_out_do_not_count(change, outcome):
    case = Case(call=0.001, change=change, page_faults=lambda process: int(700 * process.heap_draw))
    cases = [compare(case, import_seconds=2, seed=seed, budget=60) for seed in range(8)]
    assert {case.outcome for case in cases} == {outcome}
    assert [case.metrics["latency"].change for case in cases] == pytest.approx([change] * 8, abs=0.01)


def test_page_faults_that_one_side_always_has_keep_their_cost():
    case = compare(Case(call=0.001, page_faults=on_head(150)), budget=60)
    assert (case.outcome, case.metrics["latency"].change) == ("regressed", pytest.approx(0.3, abs=0.03))


@pytest.mark.parametrize("change", [4, 49, -0.95])
def test_a_far_faster_side_is_not_timed_on_cold_caches(change):
    def refill(process):
        is_cold, process.was_stopped = process.was_stopped, False
        return 0.0005 * is_cold

    fastest = 0.001
    case = compare(Case(call=fastest / min(1, 1 + change), change=change, extra=refill))
    assert 1 + case.metrics["latency"].change == pytest.approx(1 + change, rel=0.1)


@pytest.mark.parametrize("memory_share", [0, 0.6])
def test_a_card_that_holds_one_copy_wastes_no_compile(tmp_path, memory_share):
    model = Case(
        call=3, change=0.2, compile=240, cached_compile=35, memory_share=memory_share, fault=one_copy
    )
    world = World({"7B": model}, folder=tmp_path, kept=tmp_path / "kept", budget=1800)
    assert (world.outcomes["7B"], world.requests["cold compile"]) == ("regressed", 1)


def test_a_large_model_compiles_cold_once_for_each_side(tmp_path):
    model = Case(
        call=2.9, change=0.1, load=12, compile=240, cached_compile=35, options={"variant": "compiled"}
    )
    world = World({"7B": model}, import_seconds=10, folder=tmp_path, budget=3600)
    assert (world.outcomes["7B"], world.requests["cold compile"]) == ("regressed", 2)
    assert world.results["7B"].metrics["compile_time"].base == pytest.approx(240)
    assert 480 < world.seconds < 3600


def test_a_budget_too_small_names_one_that_is_enough():
    cases = {"dear": Case(call=3, load=12, change=0.5)}
    short = World(cases, budget=50)
    assert (short.outcomes["dear"], short.seconds < 60) == ("inconclusive", True)
    assert "rounds that a verdict needs" in short.results["dear"].reason
    assert World(cases, budget=short.least_budget).outcomes["dear"] == "regressed"


def test_a_dear_case_does_not_cost_a_cheap_one_its_verdict():
    world = World({"dear": Case(call=2, load=5), "cheap": Case(change=0.5)}, budget=60)
    assert world.outcomes == {"dear": "inconclusive", "cheap": "regressed"}


def test_an_undecided_case_stops_at_the_budget_and_says_how_much_more_would_do():
    world = World({"noisy": Case(call=0.05, offset=0.02)}, budget=12)
    assert (world.outcomes["noisy"], 8 < world.seconds <= 12) == ("inconclusive", True)
    assert world.results["noisy"].budget_needed > 0


def test_a_hang_costs_the_other_cases_no_budget():
    stuck = Case(extra=lambda process: math.inf if process.side == "head" else 0)
    world = World({"stuck": stuck, "target": Case()}, budget=30, timeout=600)
    assert (world.outcomes, world.seconds > 600) == ({"stuck": "failed", "target": "unchanged"}, True)


@pytest.mark.parametrize("hanging", [1, 8, 200])
def test_hangs_cannot_move_the_hard_end(hanging):
    stuck = Case(extra=lambda process: math.inf if process.side == "head" else 0)
    world = World({str(number): stuck for number in range(hanging)}, budget=3, timeout=3)
    assert world.budget.elapsed == world.seconds <= 3 + 4 * 3 + 0.1
    assert (world.outcomes["0"], world.results["0"].reason) == ("failed", "Timed out.")
    assert {case.reason_code for case in world.results.values()} <= {"fault", "hangs"}


def test_sides_that_do_not_fit_together_alternate():
    case = compare(
        Case(change=0.5, fault=lambda process, _: process.has_twin and ("crowded", "Out of memory."))
    )
    assert case.outcome == "regressed"
    assert "each side ran alone" in case.warnings[0]


@pytest.mark.parametrize("share", [0.4, 0.6])
def test_a_device_that_would_swap_never_holds_both_and_base_still_compiles_cold(tmp_path, share):
    case = compare(Case(change=0.5, compile=20, cached_compile=1, memory_share=share), folder=tmp_path)
    assert (case.outcome, bool(case.warnings)) == ("regressed", share > 0.5)
    assert (case.metrics["compile_time"].base, case.metrics["compile_time"].head) == pytest.approx((20, 20))


def test_a_variant_that_only_head_lacks_has_failed():
    def fault(process, request):
        return (
            process.side == "head" and isinstance(request, protocol.SetUp) and ("unavailable", "No kernel.")
        )

    case = compare(Case(fault=fault))
    assert (case.outcome, case.reason) == ("failed", "It ran on base, but not on head. No kernel.")


@pytest.mark.parametrize("period", [10, 40])
def test_a_pause_now_and_then_is_caught(period):
    def pause(process):
        return 0.002 * period if process.side == "head" and process.calls % period == 0 else 0

    assert compare(Case(extra=pause)).outcome == "regressed"


@pytest.mark.parametrize(
    ("change", "mode", "outcome"),
    [
        (0.05, "max-autotune", "unchanged"),
        (0.15, "max-autotune", "regressed"),
        (0.05, "default", "regressed"),
    ],
)
def test_graphs_that_were_autotuned_apart_have_a_wider_threshold(tmp_path, change, mode, outcome):
    world = World({"case": Case(call=1, compile=100, change=change, proof={"mode": mode})}, folder=tmp_path)
    assert (world.outcomes["case"], world.requests["cold compile"]) == (outcome, 2)


def with_metric(kind, base, head, scatter=0.0, **options):
    def value(process):
        return (head if process.side == "head" else base) + scatter * process.world.random.gauss(0, 1)

    return compare(Case(metrics={"own": (kind, value)}, options=options))


@pytest.mark.parametrize(
    ("higher", "base", "head", "verdict"),
    [
        (True, 8, 6, "regressed"),
        (True, 6, 8, "improved"),
        (False, -5, -4, "regressed"),
        (False, 1, -1, "improved"),
        (False, 3, 0, "improved"),
        (False, -5, -5, "unchanged"),
    ],
)
def test_a_metric_of_any_name_direction_and_sign_is_judged(higher, base, head, verdict):
    case = with_metric(MetricKind("nats", higher_is_better=higher, decides=True), base, head, scatter=0.002)
    own = case.metrics["own"]
    assert (own.verdict, own.unit, case.outcome == "regressed") == (verdict, "nats", verdict == "regressed")
    assert own.interval[0] < (head - base) / abs(base) < own.interval[1]


COUNT = MetricKind("count", exact=True, decides=True)


@pytest.mark.parametrize(
    ("base", "head", "outcome", "change"),
    [(0, 3, "regressed", None), (0, 0, "unchanged", 0), (4, 0, "improved", -1), (4, 5, "regressed", 0.25)],
)
def test_a_count_decides_a_case_that_is_not_timed(base, head, outcome, change):
    case = with_metric(COUNT, base, head, is_timed=False)
    assert (case.outcome, case.rounds, list(case.metrics)) == (outcome, 4, ["own"])
    assert (case.metrics["own"].change, case.metrics["own"].exact) == (change, True)
    assert "e+" not in to_json(case)


def test_a_count_that_varies_gives_no_verdict():
    case = with_metric(COUNT, 100, 200, scatter=5, is_timed=False)
    assert (case.outcome, case.reason) == ("inconclusive", "own differs from run to run.")


def test_waiting_ends_when_the_cores_are_idle_or_gives_up():
    clock, counts = SimulatedClock(), iter([2, 1, 0, 5])
    clock.others_running = lambda: next(counts, 1)
    assert (clock.wait_for_idle_cores(2), clock.time) == (True, pytest.approx(0.01))
    assert (clock.wait_for_idle_cores(0.1), clock.time) == (False, pytest.approx(0.11, abs=0.01))
