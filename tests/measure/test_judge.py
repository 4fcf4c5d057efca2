"""The judge's ledger, as properties of seeded simulations: what must never pass, and what must."""

import random
from dataclasses import replace

import pytest

from perfbot import protocol
from perfbot.errors import Exit
from perfbot.measure.sampling.judge import judge
from perfbot.metrics import BUILT_IN, MetricKind
from tests.measure.simulation import Case, World, compare, on_head, one_copy, stall
from tests.stats.simulation import judged

RECORDED = MetricKind("ms", decides=True, leads=True, recorded=True)
STEADY_COUNTS = {"graph_breaks": 1, "graphs": 2, "host_syncs": 3, "flops": 100}


def scattered(base, head, spread=0.03):
    return lambda process: on_head(head, base)(process) * process.world.random.lognormvariate(0, spread)


def doubled(name, level):
    return lambda case: replace(case, metrics={name: (BUILT_IN[name], scattered(level, 2 * level))})


def with_fault(kind, request_type):
    def fault(process, request):
        return process.side == "head" and isinstance(request, request_type) and (kind, "Planted.")

    return lambda case: replace(case, fault=fault)


def erratic_memory(process):
    return 19e6 if process.side == "base" else process.world.random.choice([44e6, 44e6, 620e6])


# Each makes head worse, given a clean case.
TIMED_FAULTS = {
    "latency": lambda case: replace(case, change=1),
    "latency, with a first call that is cheaper": lambda case: replace(
        case, change=1, first=on_head(0, 20 * case.call), changes_input=True
    ),
    "a cost on every tenth call": lambda case: replace(case, call=0.002, extra=stall(10, 0.02)),
    "a cost on every tenth call, and a little on each": lambda case: replace(
        case, call=0.002, change=0.025, extra=stall(10, 0.02)
    ),
    "calls that get slower and slower": lambda case: replace(
        case, call=0.002, extra=lambda process: 0.004 * (process.side == "head" and process.calls > 40)
    ),
    "page faults that head always has": lambda case: replace(
        case, call=0.002, page_faults=lambda process: on_head(1000)(process) + int(300 * process.heap_draw)
    ),
    "first call": lambda case: replace(case, first=on_head(11 * case.call, 5 * case.call)),
    "first token": doubled("time_to_first_token", 0.1),
    "memory": doubled("peak_memory", 1e8),
    "device memory": doubled("peak_device_memory", 1e9),
    "erratic memory": lambda case: replace(
        case, metrics={"peak_memory": (BUILT_IN["peak_memory"], erratic_memory)}
    ),
    "load": lambda case: replace(case, load=0.7, loading=on_head(0.7)),
    "load, after a cold disk": lambda case: replace(case, load=0.7, loading=on_head(0.7), cold_disk=0.8),
    "load, after a very cold disk": lambda case: replace(case, load=0.7, loading=on_head(0.7), cold_disk=9),
    "leak": lambda case: replace(case, call=0.002, leak=on_head(2e6, 1e6)),
    "recorded": lambda case: replace(case, metrics={"own": (RECORDED, scattered(5, 10))}),
    "recorded, higher is better": lambda case: replace(
        case, metrics={"own": (replace(RECORDED, higher_is_better=True), scattered(10, 5))}
    ),
    "dropped metric": lambda case: replace(case, metrics={"own": (RECORDED, on_head(None, 6))}),
    "other unit": lambda case: replace(
        case, metrics={"own": (on_head(replace(RECORDED, unit="s"), RECORDED), on_head(0.05, 5))}
    ),
}
LOST_CASES = {
    "removed": lambda case: replace(case, is_removed=True),
    "skipped in set-up": with_fault("unavailable", protocol.SetUp),
    "skipped in the first call": with_fault("unavailable", protocol.FirstCall),
    "broken": with_fault("error", protocol.FirstCall),
    "broken in teardown": with_fault("error", protocol.Finish),
    "hangs": lambda case: replace(case, first=on_head(1e9)),
}
COUNTED_FAULTS = {
    name: lambda case, name=name: replace(
        case, counts=on_head(STEADY_COUNTS | {name: 2 * STEADY_COUNTS[name]}, STEADY_COUNTS)
    )
    for name in ("graph_breaks", "graphs", "host_syncs")
} | {"cannot be counted": with_fault("error", protocol.Count)}


def clean_case(draw):
    call = draw.choice([0.002, 0.02, 0.5, 3])
    return Case(
        call=call,
        load=draw.choice([0.01, 0.4, 10]),
        noise=draw.choice([0.002, 0.03]),
        offset=draw.choice([0.001, 0.01]),
        steps=draw.choice([0, 16]) if call > 0.3 else 0,
        counts=lambda process: STEADY_COUNTS,
        fault=draw.choice([one_copy, Case.fault, Case.fault]),
    )


def world_with(plant, seed, **settings):
    """A comparison with any budget, neighbours and order."""
    draw = random.Random(seed)
    cases = [("target", plant(clean_case(draw)))]
    cases += [(f"neighbour {number}", clean_case(draw)) for number in range(draw.choice([0, 1, 3]))]
    draw.shuffle(cases)
    budget = 10 ** draw.uniform(0, 2.8)
    return World(dict(cases), seed=seed, budget=budget, import_seconds=draw.choice([0.05, 3]), **settings)


@pytest.mark.parametrize("fault", TIMED_FAULTS | LOST_CASES)
def test_a_twofold_regression_or_a_lost_case_never_passes(fault):
    worlds = [world_with((TIMED_FAULTS | LOST_CASES)[fault], f"{fault} {seed}") for seed in range(12)]
    assert [world.results["target"] for world in worlds if world.passes("target")] == []
    assert Exit.OK not in {world.status for world in worlds}


@pytest.mark.parametrize("fault", COUNTED_FAULTS | LOST_CASES)
def test_nor_does_one_where_nothing_is_timed(fault):
    worlds = [world_with((COUNTED_FAULTS | LOST_CASES)[fault], seed, counts_only=True) for seed in range(25)]
    assert [world.results["target"] for world in worlds if world.passes("target")] == []


@pytest.mark.parametrize("fault", TIMED_FAULTS)
def test_with_enough_budget_it_is_named(fault):
    case = compare(TIMED_FAULTS[fault](Case()), budget=100)
    expected = {"dropped metric": "metric_dropped", "other unit": "unit_changed"}.get(fault)
    assert (case.outcome, case.reason_code) == ("inconclusive" if expected else "regressed", expected)


@pytest.mark.parametrize("counts_only", [False, True])
def test_clean_code_passes_whenever_the_budget_buys_enough_rounds(counts_only):
    worlds = [world_with(lambda case: case, seed, counts_only=counts_only) for seed in range(25)]
    cases = [(world, name) for world in worlds for name, case in world.results.items()]
    finished = [
        (world, name) for world, name in cases if world.results[name].rounds >= (1 if counts_only else 4)
    ]
    assert len(finished) > 10
    assert [world.results[name] for world, name in finished if not world.passes(name)] == []


@pytest.mark.parametrize("steps", [0, 16])
def test_a_leak_in_a_slow_call_is_found(steps):
    assert compare(Case(call=2, steps=steps, leak=on_head(5e6))).outcome == "regressed"


def test_a_noisy_metric_that_does_not_lead_seldom_blocks():
    noisy = Case(metrics={"time_to_first_token": (BUILT_IN["time_to_first_token"], scattered(1, 1, 0.1))})
    assert sum(World({"case": noisy}, seed=seed, budget=2).passes("case") for seed in range(40)) >= 38


@pytest.mark.parametrize("neighbours", [0, 4])
def test_a_rare_stall_is_found_beside_cases_that_stay_open(neighbours):
    cases = {str(number): Case(call=0.03, load=0.2, offset=0.05) for number in range(neighbours)}
    world = World({"target": Case(extra=stall(100, 0.6)), **cases}, budget=40)
    latency = world.results["target"].metrics["latency"]
    assert (world.outcomes["target"], latency.change > 0.5) == ("regressed", True)


@pytest.mark.parametrize(("limits", "outcome"), [({}, "regressed"), ({"peak_memory": 2e8}, "over_limit")])
def test_a_peak_that_only_long_rounds_reach_is_not_outvoted(limits, outcome):
    def peak(process):
        return 3e8 if process.calls > 200 and (process.side == "head" or limits) else 1e8

    case = Case(metrics={"peak_memory": (BUILT_IN["peak_memory"], peak)})
    assert compare(case, budget=120, limits={"case": limits}).outcome == outcome


def test_a_value_that_is_taken_only_once_does_not_use_up_the_budget():
    once = (
        BUILT_IN["compile_time"],
        lambda process: on_head(20, 10)(process) if process.world.requests["Finish"] <= 2 else None,
    )
    world = World({"case": Case(metrics={"compile_time": once})}, deciding_metrics=("compile_time",))
    assert (world.results["case"].reason_code, world.seconds < 60) == ("looks_worse", True)
    assert "only once" in world.results["case"].reason


@pytest.mark.parametrize("counts_only", [False, True])
def test_a_case_that_base_skips_too_by_its_own_files_passes(counts_only):
    def skipping(base_can_run):
        def fault(process, request):
            is_able = base_can_run and process.is_own
            return isinstance(request, protocol.SetUp) and not is_able and ("unavailable", "No kernel.")

        case = compare(Case(fault=fault, is_edited=True), counts_only=counts_only)
        return case.outcome, case.reason_code

    assert (skipping(False), skipping(True)) == (("skipped", "fault"), ("failed", "lost"))


@pytest.mark.parametrize(
    ("limits", "outcome", "code"),
    [
        ({"latency": 0.004}, "over_limit", "over_limit"),
        ({"latency": 0.006}, "unchanged", None),
        ({"request": 1}, "inconclusive", "limit_unchecked"),
        ({"compile_time": 1}, "unchanged", None),
    ],
)
def test_every_limit_is_checked(limits, outcome, code):
    case = compare(Case(call=0.005), limits={"case": limits}, budget=20)
    assert (case.outcome, case.reason_code) == (outcome, code)


def test_a_level_within_its_noise_of_the_limit_is_neither_broken_nor_cleared():
    trial = World({"case": Case(call=0.005)}, budget=20).trials["case"]
    limit = trial.judgement.findings["latency"].head * 0.9995
    judgement = judge(replace(trial, limits=(("latency", limit),)))
    assert (judgement.reasons[0].code, judgement.is_final) == ("near_limit", False)


@pytest.mark.parametrize(
    ("ratios", "outcome"),
    [
        ([1.03, 1.031] * 3, "regressed"),
        ([0.97, 0.971] * 3, "improved"),
        ([1.01, 1.011] * 3, "unchanged"),
        ([1.01, 1.025] * 3, "inconclusive"),
        ([0.9, 1.7] * 3, "inconclusive"),
        ([9] * 3, "inconclusive"),
    ],
)
def test_verdicts(ratios, outcome):
    assert judged(ratios, len(ratios)).judgement.outcome == outcome


@pytest.mark.parametrize(
    ("rise", "decides", "outcome"),
    [(8e6, True, "unchanged"), (4e7, True, "regressed"), (4e7, False, "unchanged")],
)
def test_memory_needs_an_absolute_change_and_only_deciding_metrics_decide(rise, decides, outcome):
    memory = (MetricKind("bytes", decides=decides), on_head(2e7 + rise, 2e7))
    assert compare(Case(metrics={"peak_memory": memory}), budget=20).outcome == outcome


def test_the_judge_is_pure_and_its_result_is_the_one_reported():
    world = World({"case": Case(change=0.5)})
    trial = world.trials["case"]
    first, second = (judge(trial).findings["latency"] for _ in range(2))
    assert (first.change, first.interval) == (second.change, second.interval)
    assert world.results["case"].metrics["latency"].interval == trial.judgement.findings["latency"].interval
