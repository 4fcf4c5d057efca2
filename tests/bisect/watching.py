"""A repository on the GitHub stand-in whose history has a step."""

from datetime import datetime, timedelta, timezone

from perfbot.git import Repository
from perfbot.records import Machine, timestamp
from perfbot.store import Store
from perfbot.store.branch import DataBranch
from tests.history.builders import paired, run


def publish(world, runs):
    store, branch = Store(world.clone.root), DataBranch(Repository(world.clone.root), "perfbot-data")
    store.add(runs)
    branch.fetch()
    branch.send(store)


def step(world, before, after, name="target", machine="cuda", change=2.0, metric="latency", days_ago=0):
    """Stores two measured commits with a step between them, and returns the case's id.

    They are dated from today, since the watch looks only at recent commits.
    """
    committed_at = timestamp(datetime.now(timezone.utc) - timedelta(days=days_ago))
    common = {"name": name, "machine": Machine(name=machine), "metric": metric, "committed_at": committed_at}
    pair = paired(change, "regressed" if change > 0 else "improved")
    publish(world, [run(before, 1.0, **common), run(after, 1 + change, pair=pair, base=before, **common)])
    return f"{name}[size=1]"


def merged(world, number, *commits):
    world.github.open_pull(number, commits[-1], world.first, state="closed")
    world.github.merged.update({commit: [number] for commit in commits})


SIZED_BENCHMARK = """
    import perfbot, lib

    @perfbot.benchmark(size=[1])
    def target(size):
        return lib.work()
"""
