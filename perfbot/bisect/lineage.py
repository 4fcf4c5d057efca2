"""The commits, or a package's releases, between two ends."""

from packaging.utils import canonicalize_name
from packaging.version import Version

from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.measure.job import Job
from perfbot.measure.workspace import stacks


def path(repository: Repository, good: str, bad: str) -> list[str]:
    """From `good` to `bad`, each the parent of the next: the first parent, wherever that descends from `good`."""
    try:
        fork = repository.merge_base(good, bad)
    except PerfbotError:
        raise PerfbotError(
            f"{good[:8]} and {bad[:8]} share no history in this clone. Give an ancestor of BAD as GOOD, "
            "or run `git fetch --unshallow` if the clone is shallow."
        ) from None
    if fork == bad:
        raise PerfbotError(
            f"GOOD, {good[:8]}, is newer than BAD, {bad[:8]}, or the same commit. Give the older commit first."
        )
    if fork != good:
        raise PerfbotError(
            f"GOOD, {good[:8]}, is not an ancestor of BAD, {bad[:8]}. Try their merge base, {fork[:8]}, as GOOD."
        )
    listing = repository.git("rev-list", "--ancestry-path", "--parents", f"{good}..{bad}", "--")
    parents = {commit: rest for commit, *rest in map(str.split, listing.splitlines())}
    commits = [bad]
    while commits[-1] != good:
        commits.append(next(one for one in parents[commits[-1]] if one == good or one in parents))
    return commits[::-1]


def releases(job: Job, package: str, good: str, bad: str) -> list[str]:
    """From `good` to `bad`, as pip finds them. A pre-release counts only as an end."""
    try:
        name = canonicalize_name(package, validate=True)
        first, last = Version(good), Version(bad)
    except ValueError as error:
        raise PerfbotError(
            f"{error}. Give a name and two versions, as in `--package torch 2.8.0 2.9.1`."
        ) from None
    if first >= last:
        raise PerfbotError(f"GOOD, {good}, is not older than BAD, {bad}. Give the older release first.")
    # Builds of one release, such as 2.9.0+cpu, count once.
    known = {
        Version(text.partition("+")[0])
        for text in stacks.releases(job.repository.project, job.settings, name)
    }
    inner = sorted(version for version in known if first < version < last and not version.is_prerelease)
    return list(map(str, (first, *inner, last)))


def between(repository: Repository, base: str, head: str) -> list[str]:
    """Every commit that `head` has and `base` lacks, oldest first."""
    return repository.git("rev-list", "--reverse", "--topo-order", f"{base}..{head}", "--").split()
