"""The data branch: run files on an orphan branch of `origin`.

perfbot only ever adds files, each commit is built on the newest tip, and nothing is force-pushed. So a writer
that loses a race just builds its commit again. The working tree and the index are never touched.
"""

import hashlib
import logging
import os
import random
import re
import tempfile
import time
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from perfbot import records
from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.records import Run
from perfbot.store import Store

log = logging.getLogger(__name__)

# GitHub refuses a whole push for one file over 100 MB.
MAX_FILE_BYTES = 95 * 2**20
BATCH_BYTES = 64 * 2**20
# Every lost race means that another writer got through, so this outlasts dozens of them.
ATTEMPTS = 60
# A failure while nobody else moves the branch is no race.
FAILURES_WITHOUT_RACE = 3
CONTENTION = ("cannot lock ref", "failed to update ref", "failed to lock", "reference already exists")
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
        # The names of files that someone took off the branch. They never go back.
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
                f"Cannot fetch {self.name} from origin: {_cause(done.stderr)} "
                "Check the network and `git remote -v`."
            )
        self.tip = None if done.returncode else self.repository.lookup(tracking)
        self.files = {}
        if not self.tip:
            return
        self._download(self._missing("--filter=blob:none"))
        deletions = ("--diff-filter=D", "--no-renames", "--no-show-signature", "--name-only", "--format=")
        gone = self.repository.git("log", *deletions, self.tip, "--", "results")
        self.deleted = {path.rpartition("/")[2] for path in gone.split()}
        listing = self.repository.git("ls-tree", "-r", "-z", self.tip)
        self.files = {path: blob for blob, path in re.findall(r"blob (\w+)\t([^\0]+)", listing)}
        if MARKER not in self.files:
            raise PerfbotError(
                f"The branch {self.name} of origin is not perfbot's: it has no {MARKER} file. "
                "Set `data_branch` under [github] to a name that is free."
            )

    def read(self, path: str) -> bytes | None:
        return self.repository.read_file(self.tip, path) if self.tip else None

    def sizes(self, paths: Sequence[str]) -> dict[str, int]:
        """Return each file's size. A partial clone downloads these files, and no others."""
        blobs = [self.files[path] for path in paths]
        self._download(self._missing().intersection(blobs) if blobs else set())
        listing = self.repository.git(
            "cat-file", "--batch-check=%(objectsize)", stdin="\n".join(blobs).encode()
        )
        return dict(zip(paths, map(int, listing.split()), strict=True))

    def history(self, machine: str) -> dict[str, str]:
        """Return the commits that a push or a backfill has measured on a machine, each with the path of a run."""
        pattern = re.compile(rf"results/\w+/(\w+)/{machine}/(push|backfill)-.*")
        return {match[1]: match[0] for match in map(pattern.fullmatch, self.files) if match}

    def receive(self, store: Store, commits: Container[str] | None = None) -> int:
        """Stores the fetched runs that the store lacks or holds damaged, and returns how many."""
        runs = {
            name: path
            for name, path in self._runs().items()
            if commits is None or path.split("/")[2] in commits
        }
        self._set_aside_damaged(store, runs)
        return len(store.add(self._decode([runs[name] for name in runs.keys() - store.files.ids()])))

    def send(self, store: Store) -> int:
        """Publishes the stored runs that may be shared and that the branch never had. Returns how many."""
        # A rewritten branch shows no deletions, so each clone also remembers what it has seen there.
        where = f"{self.repository.git('remote', 'get-url', 'origin')} {self.name}"
        memory = store.folder / f"synced-{hashlib.sha256(os.fsencode(where)).hexdigest()[:8]}"
        seen = set(memory.read_text().split()) if memory.exists() else set()
        unsent = store.files.ids() - self._runs().keys()
        deleted = {name for name in unsent if name in seen or f"{name}.json" in self.deleted}
        runs = {}
        for name in sorted(unsent - deleted):
            try:
                runs[name] = store.files.read(name)
                if runs[name].id != name:
                    raise PerfbotError(
                        f"{store.files.path(name)} holds the run {runs.pop(name).id}. Rename the file."
                    )
            except PerfbotError as error:
                log.warning("Not sent: %s", error)
        shared = self._shareable(list(runs.values())) if runs else []
        sent = self.publish(
            {
                run_path(run): store.files.path(run.id) if run is runs[run.id] else msgspec.json.encode(run)
                for run in shared
            }
        )
        with store.writing():
            memory.write_text("\n".join(sorted(seen | self._runs().keys() | {run.id for run in shared})))
        if private := len(runs) - len(shared):
            log.info(
                "Runs that stay here, as they are of uncommitted or unpushed work or used --set: %d.", private
            )
        if deleted:
            log.info("Runs that stay here, as they were deleted from %s: %d.", self.name, len(deleted))
        return sent

    def _shareable(self, runs: Sequence[Run]) -> list[Run]:
        """Imports, and clean runs of commits that origin has. An unpushed branch's name is left out."""
        listing = self.repository.git("ls-remote", "--heads", "--tags", "origin").split()
        theirs = dict(zip(listing[1::2], listing[::2], strict=True))
        commits, tips = set(theirs.values()), []
        for line in self.repository.git("for-each-ref", "--format=%(objectname) %(refname)").splitlines():
            commit, name = line.split(" ", 1)
            is_tracking = (
                name.startswith("refs/remotes/") and name.replace("/remotes/origin/", "/heads/") in theirs
            )
            if is_tracking or commit in commits:
                tips.append(commit)
        commits.update(self.repository.git("rev-list", "--stdin", stdin="\n".join(tips).encode()).split())
        # The base of a comparison ran head's benchmarks, uncommitted ones included.
        dirty = {(run.base, run.commit) for run in runs if run.dirty}
        shared = []
        for run in runs:
            is_clean = not (run.dirty or run.overrides or run.stacks) and (run.commit, run.head) not in dirty
            if run.source == "import":
                shared.append(run)
            elif is_clean and commits.issuperset(filter(None, (run.commit, run.base, run.head))):
                is_known = run.source != "local" or not run.branch or f"refs/heads/{run.branch}" in theirs
                shared.append(run if is_known else replace(run, branch=None))
        return shared

    def publish(self, files: Mapping[str, bytes | Path]) -> int:
        """Adds files to the fetched branch, except at paths that it has. Returns how many were new."""
        blobs = {}
        for path, content in files.items():
            size = content.stat().st_size if isinstance(content, Path) else len(content)
            if size > MAX_FILE_BYTES:
                log.warning("Not sent: %s is over %d MB. Split it with --shard.", path, MAX_FILE_BYTES >> 20)
            elif path not in self.files and path.rpartition("/")[2] not in self.deleted:
                blobs[path] = content
        written = self._write_blobs(blobs)
        failures = 0
        for attempt in range(ATTEMPTS):
            # A push can get through and still report a failure.
            missing = {path: blob for path, blob in written.items() if path not in self.files}
            if not missing:
                return len(written)
            before, refspec = self.tip, f"{self._commit(missing)}:refs/heads/{self.name}"
            # The project's pre-push hooks are written for its code, and this branch holds none.
            plain = ("--quiet", "--no-verify", "--no-signed", "--no-follow-tags", "--recurse-submodules=no")
            done = self.repository.call("push", *plain, "origin", refspec)
            if not done.returncode:
                return len(written)
            if RULES.search(done.stderr):
                raise PerfbotError(
                    f"A rule of the repository refuses the push to {self.name}: {_cause(done.stderr)} Under Settings > "
                    f"Rules or Branches, exempt it from all rules but those against force pushes and deletion."
                )
            _pause(attempt)
            self.fetch()
            cause = _cause(done.stderr)
            failures += self.tip == before and not any(sign in cause for sign in CONTENTION)
            if failures == FAILURES_WITHOUT_RACE:
                break
        raise PerfbotError(
            f"Cannot push to {self.name} of origin: {cause} Check that you may write to that branch; "
            "in a workflow, the job needs the permission `contents: write`."
        )

    def _runs(self) -> dict[str, str]:
        found = (re.fullmatch(r"results/[^/]+/[^/]+/[^/]+/([^/]+)\.json", path) for path in self.files)
        return {one[1]: one[0] for one in found if one}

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
        names = sorted(store.files.ids() & runs.keys())
        blobs = self._hash(map(store.files.path, names))
        for name, blob in zip(names, blobs, strict=True):
            try:
                # A sound file can differ too, if another release wrote it.
                if blob != self.files[runs[name]]:
                    store.files.read(name)
            except PerfbotError:
                store.files.path(name).replace(store.files.path(name).with_suffix(".damaged"))

    def _decode(self, paths: Sequence[str]) -> Iterator[Run]:
        for path, data in self._contents(paths):
            try:
                run = records.from_json(data, Run, repr(path))
                if not path.endswith(f"/{run.id}.json"):
                    raise PerfbotError(f"{path!r} holds another run, {run.id}.")
                yield run
            except PerfbotError as error:
                log.warning("Left out a file of the data branch. %s", error)

    def _contents(self, paths: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        sizes = self.sizes(paths)
        waiting = sorted(paths)
        while waiting:
            batch, size = [], 0
            while waiting and size < BATCH_BYTES:
                path = waiting.pop()
                if sizes[path] > MAX_FILE_BYTES:
                    log.warning(
                        "Left out %r of the data branch: it is over %d MB.", path, MAX_FILE_BYTES >> 20
                    )
                else:
                    batch.append(path)
                    size += sizes[path]
            request = "".join(f"{self.files[path]}\n" for path in batch).encode()
            done = self.repository.call("cat-file", "--batch", stdin=request)
            if done.returncode:
                raise PerfbotError(f"Cannot read {self.name}: {_cause(done.stderr)} Run `git fsck`.")
            end = -1
            for path in batch:
                start = done.stdout.index(b"\n", end + 1) + 1
                end = start + sizes[path]
                yield path, done.stdout[start:end]

    def _write_blobs(self, files: Mapping[str, bytes | Path]) -> dict[str, str]:
        on_disk = {path: content for path, content in files.items() if isinstance(content, Path)}
        blobs = dict(zip(on_disk, self._hash(on_disk.values(), "-w"), strict=True))
        for path, content in files.items():
            if isinstance(content, bytes):
                blobs[path] = self.repository.git(
                    "hash-object", "-w", "--no-filters", "--stdin", stdin=content
                )
        return blobs

    def _hash(self, paths: Iterable[Path], *options: str) -> list[str]:
        listing = b"".join(bytes(path.absolute()) + b"\n" for path in paths)
        return self.repository.git(
            "hash-object", *options, "--no-filters", "--stdin-paths", stdin=listing
        ).split()

    def _commit(self, blobs: Mapping[str, str]) -> str:
        # Other CI services would build each commit of this branch.
        message = "Add results [skip ci]"
        if not self.tip:
            blobs = {**self._write_blobs(FIRST_FILES), **blobs}
        entries = "".join(f"100644 blob {blob}\t{path}\0" for path, blob in blobs.items()).encode()
        git = self.repository.git
        with tempfile.TemporaryDirectory(prefix="perfbot-") as folder:
            env = {"GIT_INDEX_FILE": f"{folder}/index"}
            git("read-tree", self.tip or "--empty", env=env)
            git("update-index", "--add", "-z", "--index-info", stdin=entries, env=env)
            tree = git("write-tree", "--missing-ok", env=env)
        identity: dict[str, str] = {}
        for role in ("AUTHOR", "COMMITTER"):
            if self.repository.call("-c", "user.useConfigOnly=true", "var", f"GIT_{role}_IDENT").returncode:
                identity |= {f"GIT_{role}_NAME": "perfbot", f"GIT_{role}_EMAIL": "perfbot@localhost"}
        return git("commit-tree", tree, *(("-p", self.tip) if self.tip else ()), "-m", message, env=identity)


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
        # Apart from the user's clone, which must become neither shallow nor partial.
        apart = Repository(Path(folder))
        algorithm = repository.git("rev-parse", "--show-object-format")
        apart.git("init", "--quiet", "--bare", f"--object-format={algorithm}")
        apart.git("remote", "add", "origin", repository.git("remote", "get-url", "origin"))
        apart.git(
            "fetch", "--quiet", "--depth=1", "--filter=blob:none", "origin", f"refs/heads/{name}:refs/data"
        )
        paths = apart.git("ls-tree", "--name-only", "refs/data", _run_folder(commit, machine)).split()
        files = {path: apart.read_file("refs/data", path) for path in paths if "/push-" in path}
    Store(repository.project).add(
        [records.from_json(data, Run, path) for path, data in files.items() if data]
    )


def _pause(attempt: int) -> None:
    # At random, or writers that collided would collide again.
    time.sleep(random.SystemRandom().uniform(0, min(0.2 * 1.5**attempt, 5)))


def _cause(stderr: bytes) -> str:
    lines = [line.strip() for line in stderr.decode(errors="replace").splitlines()]
    telling = [line for line in lines if re.match(r"remote: *\S|fatal:|error:|!", line)]
    return " ".join(telling[:4] or lines[-1:]).rstrip(".") + "."
