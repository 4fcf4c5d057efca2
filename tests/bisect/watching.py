"""A repository on the GitHub stand-in whose history has a step."""

from perfbot.git import Repository
from perfbot.records import Machine
from perfbot.store import Store
from perfbot.store.branch import DataBranch
from tests.history.builders import paired, run


def publish(world, runs):
    store, branch = Store(world.clone.root), DataBranch(Repository(world.clone.root), "perfbot-data")
    store.add(runs)
    branch.fetch()
    branch.send(store)


def step(world, before, after, name="target", machine="cuda", change=2.0, metric="latency"):
    """Stores two measured commits with a step between them, and returns the case's id."""
    common = {"name": name, "machine": Machine(name=machine), "metric": metric}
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
