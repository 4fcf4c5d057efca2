"""The user's repository, through the git command. Nothing here touches the working tree or the index."""

import bisect
import json
import os
import re
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path

from perfbot import secrets
from perfbot.errors import PerfbotError
from perfbot.files import decode_text
from perfbot.records import timestamp

# How much history a shallow clone gains at each attempt.
DEEPEN_STEPS = ("--deepen=50", "--deepen=500", "--unshallow")
# Searched for and not parsed, so that a mistake in the file is reported, and does not hide the project.
SETTINGS_TABLE = re.compile(r"""^[ \t\[]*tool *\. *["']?perfbot["']? *[].=]""", re.MULTILINE)


@dataclass(frozen=True)
class Repository:
    root: Path
    # From the root to the project's folder.
    prefix: Path = Path()

    @property
    def project(self) -> Path:
        """The folder of the settings and the store."""
        return self.root / self.prefix

    @classmethod
    def find(cls, start: Path | None = None) -> "Repository":
        start = start or Path.cwd()
        done = cls(start).call("rev-parse", "--show-toplevel")
        if b"not a git repository" in done.stderr:
            raise PerfbotError(
                f"{start} is not in a git repository. Run perfbot inside your project's clone, "
                "or start one with `git init`."
            )
        if done.returncode:
            raise PerfbotError(f"git cannot open the repository at {start}: {cause(done.stderr)}")
        return cls(Path(os.fsdecode(done.stdout).rstrip("\n")).resolve()).with_project(start)

    def with_project(self, start: Path, commit: str | None = None) -> "Repository":
        """Take the nearest folder at or above `start` that has settings as the project."""
        start = start.resolve()
        inner = start.relative_to(self.root) if start.is_relative_to(self.root) else Path()
        for folder in (inner, *inner.parents)[:-1]:
            if self.has_settings(folder, commit):
                return replace(self, prefix=folder)
        return self

    def has_settings(self, folder: Path, commit: str | None = None) -> bool:
        """Whether a folder, given from the root, has perfbot's settings in the working tree or in a commit."""

        def read(path: Path) -> bytes | None:
            if commit:
                return self.read_file(commit, str(path))
            return (self.root / path).read_bytes() if os.path.isfile(self.root / path) else None

        pyproject = decode_text(read(folder / "pyproject.toml") or b"", errors="replace")
        return bool(SETTINGS_TABLE.search(pyproject)) or read(folder / "perfbot.toml") is not None

    def call(
        self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] = {}
    ) -> subprocess.CompletedProcess[bytes]:
        """Run git and leave its exit status to the caller. Secrets in its errors are masked."""
        # Without optional locks, `git status` does not rewrite the user's index.
        quiet = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
        try:
            done = subprocess.run(
                ["git", *arguments],
                cwd=self.root,
                input=stdin,
                capture_output=True,
                env={**os.environ, **quiet, **env},
            )
        except FileNotFoundError:
            raise PerfbotError("git is not installed, or not on PATH. Install git.") from None
        if done.stderr:
            done.stderr = os.fsencode(secrets.mask(os.fsdecode(done.stderr)))
        return done

    def git(self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] = {}) -> str:
        """Return git's output without its last newline, or raise its error."""
        done = self.call(*arguments, stdin=stdin, env=env)
        if done.returncode:
            raise PerfbotError(f"`git {secrets.mask(' '.join(arguments))}` failed: {cause(done.stderr)}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    def ask(self, *arguments: str) -> str:
        """Return git's answer to a question that may have none, in which case it is empty."""
        done = self.call(*arguments)
        return "" if done.returncode else done.stdout.decode(errors="replace").strip()

    def lookup(self, revision: str) -> str | None:
        """Return the commit that a revision names in this clone, if any."""
        if "\0" in revision:
            return None
        commit = self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        return commit if commit.isalnum() else None

    def resolve(self, revision: str) -> str:
        """The commit that a revision names, fetched from `origin` if this clone lacks it."""
        commit = self.lookup(revision) or self._fetch_revision(revision)
        if commit:
            return commit
        if not self.git("rev-list", "--all", "--max-count=1"):
            raise PerfbotError("This repository has no commits yet. Commit your code first.")
        raise PerfbotError(
            f"Unknown revision {revision!r}. Check it with `git log --oneline --all`, or fetch it first."
        )

    def merge_base(self, base: str, head: str) -> str:
        """The real merge base of two commits. A shallow clone is deepened until it is certain."""
        for _ in self._deepening(base, head):
            common = self.ask("merge-base", base, head)
            # A commit between the two whose parents are missing could hide a nearer merge base.
            boundary = self.shallow_commits()
            between = ("rev-list", base, head, "--not", *common.split())
            if not boundary or boundary.isdisjoint(self.git(*between).split()):
                break
        else:
            raise PerfbotError(
                f"This clone is too shallow to find the merge base of {base[:8]} and {head[:8]}, and more "
                "history could not be fetched. Run `git fetch --unshallow`, or pass --no-merge-base."
            )
        if not common:
            raise PerfbotError(
                f"{base[:8]} and {head[:8]} share no history. Pass --no-merge-base to compare them anyway."
            )
        return common

    def committed_at(self, commit: str) -> str:
        seconds = self.git("show", "--no-patch", "--no-show-signature", "--format=%ct", commit)
        return timestamp(datetime.fromtimestamp(int(seconds), timezone.utc))

    def parent(self, commit: str) -> str | None:
        """Return the first parent. It is read from the commit itself, as a shallow clone may hide it."""
        match = re.match(r"tree \w+\nparent (\w+)", self.git("cat-file", "commit", commit))
        return match and match[1]

    def subject(self, commit: str) -> str:
        return self.ask("show", "--no-patch", "--no-show-signature", "--format=%s", commit, "--")

    def branch(self) -> str | None:
        return self.ask("symbolic-ref", "--short", "--quiet", "HEAD") or None

    def tags(self) -> dict[str, str]:
        """Return the commit of each tag, newest tag first."""
        listing = self.git(
            "tag", "--sort=-creatordate", "--format=%(refname:strip=2) %(objectname) %(*objectname)"
        )
        return {words[0]: words[-1] for words in map(str.split, listing.splitlines())}

    def read_file(self, commit: str, path: str) -> bytes | None:
        done = self.call("cat-file", "blob", f"{commit}:{path}")
        return None if done.returncode else done.stdout

    def commit_files(self, files: Mapping[str, bytes], parent: str | None, message: str) -> str:
        """Make a commit that adds files to `parent`, and return its id. No branch moves, and no hook runs."""
        committer = self.ask("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT")
        committer = committer or f"perfbot <perfbot@localhost> {time.time():.0f} +0000"
        header = f"commit refs/perfbot/draft\nmark :1\ncommitter {committer}\ndata <<END\n{message}\nEND\n"
        stream = [(f"{header}from {parent}\n" if parent else header).encode()]
        for path, data in files.items():
            # Quoting keeps any path from being read as a command.
            stream.append(b"M 100644 inline %s\ndata %d\n%s\n" % (json.dumps(path).encode(), len(data), data))
        # The reset keeps git from writing that ref.
        stream.append(b"\nget-mark :1\nreset refs/perfbot/draft\n")
        return self.git("fast-import", "--quiet", stdin=b"".join(stream))

    def shallow_commits(self) -> set[str]:
        """Return the commits at which a shallow clone's history is cut off."""
        path = self.root / self.git("rev-parse", "--git-path", "shallow")
        return set(path.read_text().split()) if path.exists() else set()

    def _fetch(self, *arguments: str) -> bool:
        remotes = self.git("remote").split()
        if not remotes:
            return False
        remote = "origin" if "origin" in remotes else remotes[0]
        return not self.call("fetch", "--quiet", "--no-tags", remote, *arguments).returncode

    def _deepening(self, *commits: str) -> Iterator[None]:
        """Yield once, and again each time that a shallow clone has gained more of these commits' history."""
        yield
        for option in DEEPEN_STEPS if self.shallow_commits() else ():
            if not self._fetch(option, *commits):
                # A commit that was never pushed cannot be asked for by id, so each is asked for alone.
                for commit in commits:
                    self._fetch(option, commit)
                self._fetch(option)
            yield

    def _fetch_revision(self, revision: str) -> str | None:
        name = re.split("[~^]", revision)[0]
        start = self.lookup(name) or self.lookup(f"refs/remotes/origin/{name}")
        ref = name.removeprefix("origin/")
        # Anything else could be read as an option, or as a refspec that writes a local branch.
        is_ref = re.fullmatch(r"(?![-+])[^\0:*]+", ref)
        if not start and is_ref and self._fetch(ref, *["--depth=1"] * bool(self.shallow_commits())):
            start = self.lookup("FETCH_HEAD")
        if start:
            for _ in self._deepening(start):
                if commit := self.lookup(revision.replace(name, start, 1)):
                    return commit
        # An abbreviated id can only be found among commits that are already here.
        elif re.fullmatch("[0-9a-f]{4,}", name) and self._fetch("--unshallow"):
            return self.lookup(revision)
        return None


def project_folder() -> Path:
    """Return the current project's folder, or outside a repository the current folder."""
    try:
        return Repository.find().project
    except PerfbotError:
        return Path.cwd()


def expand(prefix: str, commits: Sequence[str]) -> str:
    """Returns the only id among the sorted `commits` that starts with `prefix`, or else `prefix` itself."""
    start = bisect.bisect_left(commits, prefix)
    matches = [commit for commit in commits[start : start + 2] if commit.startswith(prefix)]
    return matches[0] if len(matches) == 1 else prefix


def cause(stderr: bytes) -> str:
    """Return the lines of git's standard error that say what went wrong, as one sentence."""
    text = stderr.decode(errors="replace").strip() or "no message"
    telling = re.findall(r"(?m)^ *((?:remote: *\S|fatal:|error:|!).*?) *$", text)
    return " ".join(telling[:4] or text.splitlines()[-1:]).rstrip(".") + "."
