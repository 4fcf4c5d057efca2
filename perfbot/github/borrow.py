"""Lets commits from before the first benchmark be measured, with the benchmarks of the job's checkout."""

from collections.abc import Sequence

from msgspec.structs import replace

from perfbot.git import Repository
from perfbot.github.plan import Pair
from perfbot.records import Comparison, Run
from perfbot.store.trees import commit_on

NOTE = "Neither commit has benchmarks, so those of the workflow's own commit were used."


def with_benchmarks(repository: Repository, pair: Pair, paths: Sequence[str]) -> Pair:
    """The pair itself if either side has benchmarks. Otherwise stand-ins: the same trees, plus those."""

    def listing(commit: str) -> bytes:
        return repository.call("ls-tree", "-r", "-z", commit, "--", *paths).stdout

    borrowed = listing("HEAD")
    if not paths or not borrowed or listing(pair.base) or listing(pair.head):
        return pair
    return Pair(*(commit_on(repository, commit, borrowed, NOTE) for commit in (pair.base, pair.head)))


def restore(comparison: Comparison, runs: Sequence[Run], pair: Pair) -> tuple[Comparison, list[Run]]:
    """The results of stand-ins, under the real commits' ids."""
    if comparison.head == pair.head:
        return comparison, list(runs)
    real = {comparison.base: pair.base, comparison.head: pair.head}
    return replace(comparison, base=pair.base, head=pair.head, warnings=(*comparison.warnings, NOTE)), [
        replace(run, commit=real[run.commit], base=run.base and pair.base, head=run.head and pair.head)
        for run in runs
    ]
