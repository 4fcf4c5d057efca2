"""The search on simulated histories, judged by the real statistics."""

import math
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfbot.bisect.probe import ROUNDS_ALLOWED
from perfbot.bisect.search import MOST_FAILURES_IN_A_ROW, Reading, Search
from tests.stats.simulation import judged

THRESHOLD = math.log1p(0.02)


class History:
    """`changes` holds each commit's effect, and `noise` is the error of one round's ratio."""

    def __init__(self, changes, commits=64, broken=(), noise=0.0, seed=0):
        self.changes, self.commits, self.broken, self.noise = changes, commits, set(broken), noise
        self.random, self.asked = random.Random(seed), []

    def measure(self, base, head, least, purpose):
        self.asked.append((base, head, purpose))
        if {base, head} & self.broken:
            return None
        truth = sum(math.log1p(change) for commit, change in self.changes.items() if base < commit <= head)
        if not self.noise:
            return Reading(truth, truth - 1e-4, truth + 1e-4)
        rounds = ROUNDS_ALLOWED.get(purpose, 150)
        bursts = (4 if self.random.random() < 0.05 else 1 for _ in range(rounds))
        ratios = (math.exp(self.random.gauss(truth, self.noise * burst)) for burst in bursts)
        found = judged(ratios, rounds, threshold=100 * math.expm1(least)).judgement.findings["latency"]
        return Reading(*map(math.log1p, (found.change, *found.interval)))

    def search(self):
        total = self.measure(0, self.commits, THRESHOLD, "ends")
        return Search(self.commits, total, THRESHOLD, self.measure).run()


def planted(seed, noise):
    chance = random.Random(seed)
    culprit = chance.randint(1, 64)
    broken = chance.sample([commit for commit in range(1, 64) if commit != culprit], 2)
    return culprit, History({culprit: 0.05}, broken=broken, noise=noise, seed=seed)


def indistinguishable(culprit, broken):
    first = last = culprit
    while first - 1 in broken:
        first -= 1
    while last in broken:
        last += 1
    return list(range(first, last + 1))


@given(st.data(), st.integers(1, 300))
def test_without_noise_it_narrows_as_far_as_the_commits_that_run_allow(data, commits):
    culprit = data.draw(st.integers(1, commits))
    broken = data.draw(st.sets(st.integers(1, commits), max_size=12)) - {commits}
    answer = History({culprit: 0.3}, commits, broken).search()
    assert answer.candidates == indistinguishable(culprit, broken)
    assert answer.kind == ("found" if len(answer.candidates) == 1 else "blocked")


def test_64_commits_take_six_steps_and_a_confirmation():
    history = History({23: 0.05})
    history.search()
    assert [purpose for *_, purpose in history.asked] == ["ends", *["search"] * 6, "confirm"]
    assert history.asked[-1][:2] == (22, 23)


@pytest.mark.parametrize(
    ("noise", "runs", "least_right"), [(0.01, 100, 0.99), (0.02, 60, 0.95), (0.05, 30, 0.85)]
)
@pytest.mark.long
def test_noise_costs_answers_but_never_gives_a_wrong_commit(noise, runs, least_right):
    right = 0
    for seed in range(runs):
        culprit, history = planted(seed, noise)
        answer = history.search()
        assert answer.kind != "found" or answer.candidates == [culprit], seed
        assert answer.kind in ("found", "vanished") or culprit in answer.candidates, seed
        right += answer.candidates == indistinguishable(culprit, history.broken)
    print(f"{noise:.0%} noise: right in {right} of {runs}")
    assert right >= least_right * runs


def test_a_step_that_lies_is_caught_by_the_confirmation():
    history = History({50: 0.05})

    def measure(base, head, least, purpose):
        is_lie = (base, head, purpose) == (0, 32, "search")
        return Reading(0.05, 0.04, 0.06) if is_lie else history.measure(base, head, least, purpose)

    answer = Search(64, Reading(0.049, 0.04, 0.06), THRESHOLD, measure).run()
    assert (answer.kind, answer.candidates) == ("found", [50])


def test_an_unsure_step_is_measured_from_the_other_side():
    history = History({50: 0.05})

    def measure(base, head, least, purpose):
        exact = history.measure(base, head, least, purpose)
        return Reading(0.03, -0.05, 0.11) if (base, head) == (0, 32) else exact

    assert Search(64, Reading(0.049, 0.04, 0.06), THRESHOLD, measure).run().candidates == [50]
    assert history.asked[:3] == [(0, 32, "search"), (32, 64, "search"), (32, 48, "search")]


@pytest.mark.parametrize(
    "changes", [{10: 0.1, 40: 0.1}, {10: 0.04, 11: 0.04, 60: 0.04}, {5: 9.0, 33: 0.9}, {7: 0.06, 50: 0.03}]
)
def test_a_slowdown_in_several_commits_names_each_and_blames_none(changes):
    answer = History(changes).search()
    assert (answer.kind, answer.candidates) == ("spread", sorted(changes))


@pytest.mark.parametrize("changes", [dict.fromkeys(range(1, 65), 0.002), {10: 0.04, 40: 0.04}])
@pytest.mark.long
def test_under_noise_a_spread_slowdown_is_not_pinned_on_one_commit(changes):
    kinds = Counter(History(changes, noise=0.01, seed=seed).search().kind for seed in range(20))
    assert kinds["found"] <= (1 if len(changes) == 2 else 0)
    assert kinds["spread"] >= 19


def test_a_slowdown_that_was_reverted_is_not_the_culprit():
    answer = History({20: 0.25, 40: -0.2, 55: 0.05}).search()
    assert (answer.kind, answer.candidates) == ("found", [55])
    assert [span.head for span in answer.shifts] == [20, 40, 55]


def test_a_slowdown_that_a_later_commit_softened_is_still_the_culprit():
    answer = History({20: 0.5, 40: -0.2}).search()
    assert (answer.kind, answer.candidates) == ("found", [20])


def test_a_long_stretch_that_does_not_run_is_not_tried_commit_by_commit():
    history = History({500: 0.3}, commits=1000, broken=range(1, 1000))
    answer = history.search()
    assert (answer.kind, len(answer.candidates)) == ("blocked", 1000)
    assert len(history.asked) == MOST_FAILURES_IN_A_ROW + 2


def test_ends_that_differed_by_chance_blame_nothing():
    answer = Search(64, Reading(0.05, 0.03, 0.07), THRESHOLD, History({}).measure).run()
    assert (answer.kind, answer.candidates) == ("vanished", [])


def test_a_culprit_that_cannot_be_measured_again_is_not_stated():
    history = History({23: 0.05})

    def measure(base, head, least, purpose):
        return None if purpose == "confirm" else history.measure(base, head, least, purpose)

    answer = Search(64, Reading(0.049, 0.04, 0.06), THRESHOLD, measure).run()
    assert (answer.kind, answer.candidates) == ("blurred", [23])
