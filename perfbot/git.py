"""The user's repository, through the git command. Nothing here touches the working tree or the index."""

import bisect
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path

from perfbot import secrets
from perfbot.errors import PerfbotError
from perfbot.files import decode_text
from perfbot.records import timestamp

# Commits to add to a shallow clone at each attempt, before asking for all of them.
DEEPEN_STEPS = (50, 500)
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
        if done.returncode:
            message = _last_line(done.stderr)
            if "not a git repository" in done.stderr.decode(errors="replace"):
                raise PerfbotError(
                    f"{start} is not in a git repository. Run perfbot inside your project's clone, "
                    "or start one with `git init`."
                )
            raise PerfbotError(f"git cannot open the repository at {start}: {message}")
        return cls(Path(os.fsdecode(done.stdout).rstrip("\n")).resolve()).with_project(start)

    def with_project(self, start: Path, commit: str | None = None) -> "Repository":
        """With the nearest folder at or above `start` that has settings, in the working tree or in a commit."""

        def read(path: Path) -> bytes | None:
            if commit:
                return self.read_file(commit, str(path))
            return (self.root / path).read_bytes() if os.path.isfile(self.root / path) else None

        start = start.resolve()
        inner = start.relative_to(self.root) if start.is_relative_to(self.root) else Path()
        for folder in (inner, *inner.parents)[:-1]:
            pyproject = decode_text(read(folder / "pyproject.toml") or b"", errors="replace")
            if SETTINGS_TABLE.search(pyproject) or read(folder / "perfbot.toml") is not None:
                return replace(self, prefix=folder)
        return self

    def call(
        self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        """Runs git and leaves its exit status to the caller. Its errors come masked."""
        # Without optional locks, `git status` does not rewrite the user's index.
        quiet = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
        try:
            done = subprocess.run(
                ["git", *arguments],
                cwd=self.root,
                input=stdin,
                capture_output=True,
                env={**os.environ, **quiet, **(env or {})},
            )
        except FileNotFoundError:
            raise PerfbotError("git is not installed, or not on PATH. Install git.") from None
        if done.stderr:
            done.stderr = os.fsencode(secrets.mask(os.fsdecode(done.stderr)))
        return done

    def git(self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> str:
        """git's output, without its last newline."""
        done = self.call(*arguments, stdin=stdin, env=env)
        if done.returncode:
            raise PerfbotError(f"`git {secrets.mask(' '.join(arguments))}` failed: {_last_line(done.stderr)}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    def lookup(self, revision: str) -> str | None:
        """The commit that a revision names in this clone, if any."""
        if "\0" in revision:
            return None
        done = self.call("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        commit = done.stdout.decode().strip()
        return commit if done.returncode == 0 and commit.isalnum() else None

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
        for depth in (*DEEPEN_STEPS, None):
            found = self.call("merge-base", base, head).stdout.decode().strip()
            # Any cut-off commit between the two could hide a nearer merge base.
            if not self._shallow_commits() or (found and not self._is_cut(base, head, f"^{found}")):
                break
            if not self._deepen(depth, base, head):
                raise PerfbotError(
                    f"This clone is too shallow to find the merge base of {base[:8]} and {head[:8]}, and more "
                    "history could not be fetched. Run `git fetch --unshallow`, or pass --no-merge-base."
                )
        else:
            found = self.call("merge-base", base, head).stdout.decode().strip()
        if not found:
            raise PerfbotError(
                f"{base[:8]} and {head[:8]} share no history. Pass --no-merge-base to compare them anyway."
            )
        return found

    def committed_at(self, commit: str) -> str:
        seconds = self.git("show", "--no-patch", "--no-show-signature", "--format=%ct", commit)
        return timestamp(datetime.fromtimestamp(int(seconds), timezone.utc))

    def parent(self, commit: str) -> str | None:
        """The first. It is read from the commit itself, as a shallow clone may hide it."""
        kind, _, value = self.git("cat-file", "commit", commit).split("\n")[1].partition(" ")
        return value if kind == "parent" else None

    def subject(self, commit: str) -> str:
        done = self.call("show", "--no-patch", "--no-show-signature", "--format=%s", commit, "--")
        return done.stdout.decode(errors="replace").strip()

    def branch(self) -> str | None:
        return self.call("symbolic-ref", "--short", "--quiet", "HEAD").stdout.decode().strip() or None

    def tags(self) -> dict[str, str]:
        """Return the commit of each tag, newest tag first."""
        listing = self.git(
            "tag", "--sort=-creatordate", "--format=%(refname:strip=2) %(objectname) %(*objectname)"
        )
        return {words[0]: words[-1] for words in map(str.split, listing.splitlines())}

    def read_file(self, commit: str, path: str) -> bytes | None:
        done = self.call("cat-file", "blob", f"{commit}:{path}")
        return None if done.returncode else done.stdout

    def _shallow_commits(self) -> set[str]:
        path = self.root / self.git("rev-parse", "--git-path", "shallow")
        return set(path.read_text().split()) if path.exists() else set()

    def _is_cut(self, *revisions: str) -> bool:
        return not self._shallow_commits().isdisjoint(self.git("rev-list", *revisions).split())

    def _fetch(self, *arguments: str) -> bool:
        remotes = self.git("remote").split()
        if not remotes:
            return False
        remote = "origin" if "origin" in remotes else remotes[0]
        options = [argument for argument in arguments if argument.startswith("--")]
        wanted = [argument for argument in arguments if not argument.startswith("--")]
        return self.call("fetch", "--quiet", "--no-tags", *options, remote, *wanted).returncode == 0

    def _deepen(self, depth: int | None, *commits: str) -> bool:
        option = f"--deepen={depth}" if depth else "--unshallow"
        if self._fetch(option, *commits):
            return True
        # A commit that was never pushed cannot be asked for by id, so each is asked for alone.
        fetched = [self._fetch(option, commit) for commit in commits]
        return self._fetch(option) or any(fetched)

    def _fetch_revision(self, revision: str) -> str | None:
        shallow = bool(self._shallow_commits())
        cut = min((revision.index(mark) for mark in "~^" if mark in revision), default=len(revision))
        name, ancestry = revision[:cut], revision[cut:]
        start = self.lookup(name) or self.lookup(f"refs/remotes/origin/{name}")
        if not start:
            ref = name.removeprefix("origin/")
            # Anything else could be read as an option, or as a refspec that writes a local branch.
            plain = not ref.startswith(("-", "+")) and "\0" not in ref
            if plain and self.call("check-ref-format", "--allow-onelevel", ref).returncode == 0:
                fetched = self._fetch(*(["--depth=1"] if shallow else []), ref)
                start = self.lookup("FETCH_HEAD") if fetched else None
        if start and not self.lookup(start + ancestry) and shallow:
            for depth in (*DEEPEN_STEPS, None):
                if not self._deepen(depth, start) or self.lookup(start + ancestry):
                    break
        if start:
            return self.lookup(start + ancestry)
        # An abbreviated id can only be found among commits that are already here.
        if shallow and len(name) >= 4 and set(name) <= set("0123456789abcdef") and self._deepen(None):
            return self.lookup(revision)
        return None


def expand(prefix: str, commits: Sequence[str]) -> str:
    """Returns the only id among the sorted `commits` that starts with `prefix`, or else `prefix` itself."""
    start = bisect.bisect_left(commits, prefix)
    matches = [commit for commit in commits[start : start + 2] if commit.startswith(prefix)]
    return matches[0] if len(matches) == 1 else prefix


def _last_line(stderr: bytes) -> str:
    lines = stderr.decode(errors="replace").strip().splitlines() or ["no message"]
    return next((line for line in lines if line.startswith(("fatal:", "error:"))), lines[-1])
