"""pip works out what an interpreter lacks, and only that is installed, into a folder of its own."""

import contextlib
import json
import logging
import os
import re
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from perfbot.errors import PerfbotError
from perfbot.measure.process import commands
from perfbot.measure.process.scratch import Scratch
from perfbot.measure.workspace.requirements import Request, local_path, needs_of

log = logging.getLogger(__name__)

PROBE = Path(__file__).parents[2] / "worker" / "probe.py"
REQUIRE_HASHES = "--require-hashes"


class Installer:
    def __init__(self, python: str, scratch: Scratch, timeout: float) -> None:
        self.python, self.scratch, self.timeout = python, scratch, timeout
        try:
            self.platform, path = self._probe("inventory")
        except commands.StepFailed as error:
            raise PerfbotError(
                f"{python} cannot list its packages: {error} Check that it is Python 3.10 or later."
            ) from None
        self.installed = packages_in(path)

    def install(self, wanted: Request, target: Path) -> None:
        """Raises StepFailed with pip's own error."""
        more = self._verified(wanted)
        chosen = self._resolve_all(wanted, more)
        for line in wanted.preferences:
            with contextlib.suppress(commands.StepFailed):
                chosen = self._resolve_all(wanted, [*more, line])
                more.append(line)
        rebuilt = self._rebuilt(wanted, chosen)
        chosen |= rebuilt
        self._fetch(wanted, chosen.values(), target)
        try:
            needs = self._broken_companions(target)
            repaired = self._resolve_all(wanted, [*more, *needs]) | rebuilt if needs else chosen
        except commands.StepFailed as error:
            log.warning(f"The requirements may break an optional package that is installed here. {error}")
            return
        if not chosen.items() <= repaired.items():
            shutil.rmtree(target)
            chosen = {}
        self._fetch(wanted, {*repaired.values()} - {*chosen.values()}, target)

    def metadata(self, folder: Path) -> dict[str, Any]:
        """What the project's own build backend says of it. Raises StepFailed with pip's own error."""
        wanted = Request(folder, (), ())
        alone = ("--no-deps", "--ignore-installed", "--ignore-requires-python")
        # The first two need no network. One lets a setup.py import torch, and the other serves a bare interpreter.
        for python in dict.fromkeys((self.python, sys.executable)):
            with contextlib.suppress(commands.StepFailed):
                return self._report(wanted, ["."], *alone, "--no-build-isolation", python=python)[0][
                    "metadata"
                ]
        return self._report(wanted, ["."], *alone)[0]["metadata"]

    def releases(self, wanted: Request, name: str) -> list[str]:
        """Ask for a version that cannot exist, and pip lists those that do. `pip index` would ignore some settings."""
        pip_log = self.scratch.path / "pip.log"
        pip_log.touch()
        with contextlib.suppress(commands.StepFailed):
            self._report(wanted, [f"{name}<0"], f"--log={pip_log}")
        listed = re.search(r"\(from versions: (\d.*)\)", pip_log.read_text())
        if not listed:
            raise PerfbotError(
                f"pip finds no release of {name}. Check the name, pip's settings and the network."
            )
        return listed[1].split(", ")

    def _verified(self, wanted: Request) -> list[str]:
        """The files for requirements that have hashes, or an index of their own. pip cannot mix either with others."""
        required = [one for one in wanted.dependencies if not one.is_limit]
        is_strict = REQUIRE_HASHES in wanted.sources
        hashed = [one.text + one.hashes for one in required if one.hashes or (is_strict and not one.location)]
        found = self.resolve(wanted, hashed, REQUIRE_HASHES)
        for index in sorted({one.index for one in required} - {""}):
            lines = [one.text for one in required if one.index == index]
            found |= self.resolve(wanted, [f"--index-url {index}", *lines], "--no-deps")
        located = {one.name for one in required if one.location}
        return [line for name, line in found.items() if name not in located]

    def _resolve_all(self, wanted: Request, more: Sequence[str]) -> dict[str, str]:
        lines = [f"{one.text} {one.build_options}" for one in wanted.dependencies if not one.is_limit]
        return self.resolve(wanted, [*lines, *more], self._limits(wanted))

    def _rebuilt(self, wanted: Request, chosen: Mapping[str, str]) -> dict[str, str]:
        """pip takes an installed package of the same version for one from another address, or with other options."""
        found = {}
        for one in wanted.dependencies:
            path = local_path(one.location, wanted.checkout)
            may_be_skipped = one.location and one.name not in chosen and not (path and path.is_dir())
            if not one.is_limit and (one.build_options or may_be_skipped):
                alone = ("--no-deps", "--ignore-installed", self._limits(wanted))
                for name, line in self.resolve(wanted, [f"{one.text} {one.build_options}"], *alone).items():
                    found[name] = f"{line} {one.build_options}"
        return found

    def _limits(self, wanted: Request) -> str:
        lines = []
        for one in (one for one in wanted.dependencies if one.is_limit):
            if one.requirement:
                # pip allows no extras in a constraint.
                lines.append(re.sub(r"^([\w.-]+)\[.*?\]", r"\1", one.text))
            elif one.text.startswith("-c"):
                lines.append(one.text)
            elif one.name != one.text and (path := local_path(one.location, wanted.checkout)):
                lines.append(f"{one.name} @ {path.resolve().as_uri()}")
        file = self.scratch.path / "constraints.txt"
        file.write_text("\n".join(lines), encoding="utf-8")
        return f"--constraint={file}"

    def resolve(self, wanted: Request, lines: Sequence[str], *options: str) -> dict[str, str]:
        """By name, the requirement for the very file, commit or folder that pip would install."""
        # pip's report leaves out the `user:password` of an address.
        addresses = " ".join((*wanted.sources, *lines, *(one.text for one in wanted.dependencies)))
        logins = {host: full for full, host in re.findall(r"://([^/@\s]+@([^/\s]+))", addresses)}
        items = self._report(wanted, lines, *options)
        return {canonicalize_name(one["metadata"]["name"]): _pinned(one, logins) for one in items}

    def _report(
        self, wanted: Request, lines: Sequence[str], *options: str, python: str = ""
    ) -> list[dict[str, Any]]:
        report = self.scratch.path / "pip-report.json"
        report.unlink(missing_ok=True)
        self._pip(wanted, lines, "--dry-run", "--report", str(report), *options, python=python)
        # pip writes no report for files that ask for nothing.
        return json.loads(report.read_bytes())["install"] if report.exists() else []

    def _fetch(self, wanted: Request, lines: Iterable[str], target: Path) -> None:
        # pip's cache of wheels does not tell builds with different options apart.
        fresh = ["--no-cache-dir"] if any(one.build_options for one in wanted.dependencies) else []
        self._pip(wanted, sorted(lines), "--no-deps", "--no-user", *fresh, "--target", str(target))

    def _broken_companions(self, layer: Path) -> list[str]:
        """Requirements for the interpreter's packages that the layer would use, but has broken.

        An old transformers imports `kernels` wherever it finds it, yet brings a huggingface_hub that is too old for
        a recent `kernels`. pip does not look at packages that nobody asked for.
        """
        packages = packages_in([str(layer)])
        needs = {
            need.name: need.text
            for package in packages.values()
            for need in needs_of(package, with_extras=True)
        }
        suspects = sorted(needs.keys() & self.installed.keys() - packages.keys())
        broken = self._probe("broken", suspects, sorted(packages), layer=layer) if suspects else ()
        return [needs[name] for name in broken]

    def _probe(self, question: str, *arguments: Sequence[str], layer: Path | str = "") -> Any:
        answer = self.scratch.path / "probe.json"
        answer.unlink(missing_ok=True)
        command = [self.python, "-c", PROBE.read_text(), str(answer), question, json.dumps(arguments)]
        commands.run(
            command,
            self.scratch.path,
            self.scratch,
            max(self.timeout, 60),
            in_front("PYTHONPATH", str(layer)),
        )
        if not answer.exists():
            raise commands.StepFailed("It gave no answer.")
        return json.loads(answer.read_text())

    def _pip(self, wanted: Request, lines: Sequence[str], *arguments: str, python: str = "") -> None:
        if not lines:
            return
        file = self.scratch.path / "requirements.txt"
        sources = (line for line in wanted.sources if line != REQUIRE_HASHES)
        file.write_text("\n".join((*sources, *lines)), encoding="utf-8")
        # Ours works on the interpreter's behalf, as one that uv made has no pip.
        pip = [sys.executable, "-m", "pip"]
        if (python or self.python) != sys.executable:
            pip += ["--python", python or self.python]
        options = ("--quiet", "--no-input", "--disable-pip-version-check", "--no-color")
        command = [*pip, "install", *options, *arguments, f"--requirement={file}"]
        commands.run(command, wanted.checkout, self.scratch, self.timeout, {"PIP_ROOT_USER_ACTION": "ignore"})


def in_front(variable: str, *folders: str) -> dict[str, str]:
    """Return a search path of the environment with these folders first."""
    return {variable: os.pathsep.join(filter(None, (*folders, os.environ.get(variable))))}


def packages_in(path: Sequence[str]) -> dict[str, Distribution]:
    """By name. The first on the path is the one that is imported."""
    packages = reversed(list(distributions(path=list(path))))
    return dict(
        sorted({canonicalize_name(package.name): package for package in packages if package.name}.items())
    )


def _pinned(item: Mapping[str, Any], logins: Mapping[str, str]) -> str:
    """The requirement for the very file, commit or folder that pip chose."""
    source = item["download_info"]
    url = re.sub(r"(?<=://)[^/@]+(?=/)", lambda host: logins.get(host[0], host[0]), source["url"], count=1)
    if vcs := source.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    parts = {
        "sha256": source.get("archive_info", {}).get("hashes", {}).get("sha256"),
        "subdirectory": source.get("subdirectory"),
    }
    fragment = "&".join(f"{key}={value}" for key, value in parts.items() if value)
    return f"{item['metadata']['name']} @ {url}#{fragment}".removesuffix("#")
