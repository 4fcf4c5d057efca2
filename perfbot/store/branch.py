"""The data branch: run files on an orphan branch of `origin`.

perfbot only ever adds files, each commit is built on the newest tip, and nothing is force-pushed. So a writer
that loses a race just builds its commit again. The working tree and the index are never touched.
"""

import hashlib
import io
import logging
import os
import random
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from perfbot import records
from perfbot.errors import PerfbotError
from perfbot.git import Repository, cause
from perfbot.records import Run
from perfbot.store import Store
from perfbot.store.files import RunFile

log = logging.getLogger(__name__)

# GitHub refuses a whole push for one file over 100 MB.
MAX_FILE_BYTES = 95 * 2**20
BATCH_BYTES = 64 * 2**20
# Every lost race means that another writer got through, so this outlasts dozens of them.
ATTEMPTS = 60
# A failure while nobody else moves the branch is no race.
FAILURES_WITHOUT_RACE = 3
CONTENTION = re.compile(rb"cannot lock ref|failed to update ref|failed to lock|reference already exists")
# GitHub's codes for a protected branch and for a ruleset.
RULES = re.compile(rb"GH006|GH013")
FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
MARKER = ".perfbot-data"
FIRST_FILES = {
    MARKER: b"1\n",
    "README.md": b"perfbot's results, one file for each run. `perfbot sync` reads and writes this branch.\n",
}


def run_path(run: Run) -> str:
    return f"{_run_folder(run.commit, run.machine.name)}{run.id}.json"


def _run_folder(commit: str, machine: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", machine).strip("-")[:80].lower() or "machine"
    return f"results/{commit[:2]}/{commit}/{name}/"


class DataBranch:
    def __init__(self, repository: Repository, name: str) -> None:
        self.repository = repository
        self.name = name
        self.tip: str | None = None
        # By path, the id of each file's blob.
        self.files: dict[str, str] = {}
        # The ids of the runs that someone took off the branch. They never go back.
        self.deleted: set[str] = set()

    def fetch(self) -> None:
        """Reads the branch as `origin` has it now. A branch that does not exist yet has no files."""
        if "origin" not in self.repository.git("remote").split():
            raise PerfbotError("This repository has no remote `origin`. Add it: `git remote add origin URL`.")
        tracking = f"refs/remotes/origin/{self.name}"
        for attempt in range(FAILURES_WITHOUT_RACE + 2):
            done = self.repository.call(*FETCH, "origin", f"+refs/heads/{self.name}:{tracking}")
            if not done.returncode or b"couldn't find remote ref" in done.stderr:
                break
            _pause(attempt)
        else:
            raise PerfbotError(
                f"Cannot fetch {self.name} from origin: {cause(done.stderr)} "
                "Check the network and `git remote -v`."
            )
        self.tip = None if done.returncode else self.repository.lookup(tracking)
        self.files = {}
        if not self.tip:
            return
        self._download(self._missing("--filter=blob:none"))
        deletions = ("--diff-filter=D", "--no-renames", "--no-show-signature", "--name-only", "--format=")
        gone = self.repository.git("log", *deletions, self.tip, "--", "results")
        self.deleted = {Path(path).stem for path in gone.split()}
        listing = self.repository.git("ls-tree", "-r", "-z", self.tip)
        self.files = {path: blob for blob, path in re.findall(r"blob (\w+)\t([^\0\n]+)\0", listing)}
        if MARKER not in self.files:
            raise PerfbotError(
                f"The branch {self.name} of origin is not perfbot's: it has no {MARKER} file. "
                "Set `data_branch` under [github] to a name that is free."
            )

    def read(self, path: str) -> bytes:
        """Return a file's bytes, which are none if it is missing."""
        return self.repository.read_file(str(self.tip), path) or b""

    def sizes(self, paths: Sequence[str]) -> dict[str, int]:
        """Return each file's size. A partial clone downloads these files, and no others."""
        blobs = [self.files[path] for path in paths]
        self._download(self._missing().intersection(blobs) if blobs else set())
        listing = self.repository.git(
            "cat-file", "--batch-check=%(objectsize)", stdin="\n".join(blobs).encode()
        )
        return dict(zip(paths, map(int, listing.split()), strict=True))

    def history(self, machine: str) -> set[str]:
        """Return the commits that a push or a backfill has measured on a machine."""
        return set(re.findall(rf"(?m)^results/\w+/(\w+)/{machine}/(?:push|backfill)-", "\n".join(self.files)))

    def receive(self, store: Store, commits: Container[str] | None = None) -> int:
        """Store the fetched runs that the store lacks or holds damaged, and return how many."""
        runs = {
            name: path
            for name, path in self._runs().items()
            if commits is None or path.split("/")[2] in commits
        }
        self._set_aside_damaged(store, runs)
        return _add(store, self._contents([runs[name] for name in runs.keys() - store.files.ids()]))

    def send(self, store: Store) -> int:
        """Publish the stored runs that may be shared and that the branch never had. Return how many."""
        # A rewritten branch shows no deletions, so each clone also remembers what it has seen there.
        where = f"{self.repository.git('remote', 'get-url', 'origin')} {self.name}"
        memory = store.folder / f"synced-{hashlib.sha256(os.fsencode(where)).hexdigest()[:8]}"
        seen = set(memory.read_text().split()) if memory.exists() else set()
        unsent = store.files.ids() - self._runs().keys()
        deleted = unsent & (seen | self.deleted)
        runs = list(_decode(_readable(map(store.files.path, unsent - deleted))))
        shared = self._shareable(runs) if runs else {}
        sent = self.publish(shared)
        with store.writing():
            memory.write_text("\n".join(seen.union(self._runs(), (Path(path).stem for path in shared))))
        if private := len(runs) - len(shared):
            log.info(
                "Runs that stay here, as they are of uncommitted or unpushed work, or used another stack or --set: %d.",
                private,
            )
        if deleted:
            log.info("Runs that stay here, as they were deleted from %s: %d.", self.name, len(deleted))
        return sent

    def _shareable(self, runs: Sequence[tuple[Run, bytes]]) -> dict[str, bytes]:
        """Return by path the imports, and the clean runs of origin's commits, without an unpushed branch's name."""
        listing = self.repository.git("ls-remote", "--heads", "--tags", "origin").split()
        theirs = dict(zip(listing[1::2], listing[::2], strict=True))
        tracking = (ref.replace("/heads/", "/remotes/origin/", 1) for ref in theirs if "/heads/" in ref)
        # Where this clone lacks a branch's tip, it still has the tip that it last fetched.
        tips = "\n".join([*theirs.values(), *tracking]).encode()
        # A partial clone would otherwise download each tip that it lacks.
        reachable = self.repository.git(
            "rev-list", "--missing=allow-any", "--ignore-missing", "--stdin", stdin=tips
        )
        commits = {*theirs.values(), *reachable.split()}
        # The base of a comparison ran head's benchmarks, uncommitted ones included.
        dirty = {(run.base, run.commit) for run, _ in runs if run.dirty}
        shared = {}
        for run, data in runs:
            is_clean = not (run.dirty or run.overrides or run.stacks) and (run.commit, run.head) not in dirty
            if run.source == "import":
                shared[run_path(run)] = data
            elif is_clean and commits.issuperset(filter(None, (run.commit, run.base, run.head))):
                if run.source == "local" and run.branch and f"refs/heads/{run.branch}" not in theirs:
                    data = msgspec.json.encode(msgspec.json.decode(data) | {"branch": None})
                shared[run_path(run)] = data
        return shared

    def publish(self, files: Mapping[str, bytes]) -> int:
        """Add files to the fetched branch, except at paths that it has. Return how many were new."""
        new = [
            path
            for path in files
            if path not in self.files
            and Path(path).stem not in self.deleted
            and _fits(path, len(files[path]))
        ]
        failures = 0
        for attempt in range(ATTEMPTS):
            # A push can get through and still report a failure.
            missing = {path: files[path] for path in new if path not in self.files}
            if not missing:
                return len(new)
            before = self.tip
            # Without the mark, other CI services would build each commit of this branch.
            commit = self.repository.commit_files(
                missing if before else FIRST_FILES | missing, before, "Add results [skip ci]"
            )
            # The project's pre-push hooks are written for its code, and this branch holds none.
            plain = ("--quiet", "--no-verify", "--no-signed", "--no-follow-tags", "--recurse-submodules=no")
            done = self.repository.call("push", *plain, "origin", f"{commit}:refs/heads/{self.name}")
            if not done.returncode:
                return len(new)
            if RULES.search(done.stderr):
                raise PerfbotError(
                    f"A rule of the repository refuses the push to {self.name}: {cause(done.stderr)} Under Settings > "
                    f"Rules or Branches, exempt it from all rules but those against force pushes and deletion."
                )
            _pause(attempt)
            self.fetch()
            failures += self.tip == before and not CONTENTION.search(done.stderr)
            if failures == FAILURES_WITHOUT_RACE:
                break
        raise PerfbotError(
            f"Cannot push to {self.name} of origin: {cause(done.stderr)} Check that you may write to that branch; "
            "in a workflow, the job needs the permission `contents: write`."
        )

    def _runs(self) -> dict[str, str]:
        """Return the path of each run, by its id."""
        matches = re.finditer(r"(?m)^results(?:/[^/\n]+){3}/([^/\n]+)\.json$", "\n".join(self.files))
        return {match[1]: match[0] for match in matches}

    def _missing(self, *options: str) -> set[str]:
        """Return the branch's objects that a partial clone lacks."""
        listing = self.repository.git("rev-list", "--objects", "--missing=print", *options, str(self.tip))
        return set(re.findall(r"^\?(\w+)", listing, re.MULTILINE))

    def _download(self, objects: set[str]) -> None:
        """Fetch them all at once: left to itself, git makes one fetch for each."""
        if objects:
            fetch = ("-c", "fetch.negotiationAlgorithm=noop", *FETCH, "--no-filter", "--stdin", "origin")
            self.repository.git(*fetch, stdin="\n".join(objects).encode())

    def _set_aside_damaged(self, store: Store, runs: Mapping[str, str]) -> None:
        paths = {name: store.files.path(name).absolute() for name in store.files.ids() & runs.keys()}
        listing = b"\n".join(map(bytes, paths.values()))
        blobs = self.repository.git("hash-object", "--no-filters", "--stdin-paths", stdin=listing).split()
        for (name, path), blob in zip(paths.items(), blobs, strict=True):
            try:
                # A sound file can differ too, if another release wrote it.
                if blob != self.files[runs[name]]:
                    store.files.read(name)
            except PerfbotError:
                path.replace(path.with_suffix(".damaged"))

    def _contents(self, paths: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """Yield each path with its file's bytes, which are read in batches to bound the memory."""
        sizes = self.sizes(paths)
        batches = defaultdict(list)
        total = 0
        for path, size in sizes.items():
            if _fits(path, size):
                total += size
                batches[total // BATCH_BYTES].append(path)
        for batch in batches.values():
            request = "\n".join(self.files[path] for path in batch).encode()
            reply = io.BytesIO(os.fsencode(self.repository.git("cat-file", "--batch", stdin=request)))
            for path in batch:
                # Git puts a line of header before each file, and a newline after it.
                reply.readline()
                yield path, reply.read(sizes[path] + 1)[: sizes[path]]


def sync(repository: Repository, name: str) -> tuple[int, int]:
    """Exchanges runs with the data branch, and leaves a sound index. Returns how many came and went."""
    store, branch = Store(repository.project), DataBranch(repository, name)
    branch.fetch()
    received = branch.receive(store)
    if store.query("pragma integrity_check")[0][0] != "ok":
        store.refresh(rebuild=True)
    return received, branch.send(store)


def receive_push(repository: Repository, name: str, commit: str, machine: str) -> None:
    """Stores the runs that pushes made of one commit on one machine, and downloads no other file of the branch."""
    with tempfile.TemporaryDirectory(prefix="perfbot-") as folder:
        # This is apart from the user's clone, which must become neither shallow nor partial.
        url = repository.git("remote", "get-url", "origin")
        repository.git("clone", "--bare", "--depth=1", "--filter=blob:none", "--branch", name, url, folder)
        apart = Repository(Path(folder))
        paths = apart.git("ls-tree", "--name-only", "HEAD", _run_folder(commit, machine)).split()
        files = [(path, apart.read_file("HEAD", path) or b"") for path in paths if "/push-" in path]
    _add(Store(repository.project), files)


def _add(store: Store, files: Iterable[tuple[str, bytes]]) -> int:
    return len(store.add(RunFile(run.id, data) for run, data in _decode(files)))


def _readable(paths: Iterable[Path]) -> Iterator[tuple[str, bytes]]:
    """Yield each path with its file's bytes, and warn of each that cannot be read."""
    for path in paths:
        try:
            yield str(path), path.read_bytes()
        except OSError as error:
            log.warning("Left out %r: %s.", str(path), error.strerror)


def _decode(files: Iterable[tuple[str, bytes]]) -> Iterator[tuple[Run, bytes]]:
    """Yield the run in each file, with its bytes, and warn of each that is broken."""
    for path, data in files:
        try:
            run = records.from_json(data, Run, repr(path))
            if not path.endswith(f"/{run.id}.json"):
                raise PerfbotError(f"{path!r} holds the run {run.id}. Rename the file.")
            yield run, data
        except PerfbotError as error:
            log.warning("Left out a file. %s", error)


def _fits(path: str, size: int) -> bool:
    if size > MAX_FILE_BYTES:
        log.warning("Left out %r: it is over %d MB. Split it with --shard.", path, MAX_FILE_BYTES >> 20)
    return size <= MAX_FILE_BYTES


def _pause(attempt: int) -> None:
    # At random, or writers that collided would collide again.
    time.sleep(random.SystemRandom().uniform(0, min(0.2 * 1.5**attempt, 5)))
