"""A home folder for each side: what the real one holds can be read, and what the side writes stays its own.

No way to lay one folder over another works on every runner, so this is a mirror, made of copies and links.
"""

import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Collection
from pathlib import Path

# Each program keeps a folder of its own in these, so they are mirrored whatever their size.
COMMON_FOLDERS = (".cache", ".config", ".local", ".local/share", ".local/state", "Library", "Library/Caches")
SHARED = re.compile(
    r"(\.cache/|Library/Caches/)(huggingface|torch|kagglehub|modelscope|whisper|clip|pip|uv|ccache|perfbot|com\.apple\..*)"
    r"|\.keras|nltk_data|scikit_learn_data|tensorflow_datasets"
    r"|\.(ssh|gnupg|aws|local/lib|pyenv|conda|cargo|rustup|npm|m2|gradle)"
    # macOS asks for permission when a program looks into these, and may fetch their files from iCloud.
    r"|Desktop|Documents|Downloads|Movies|Music|Pictures|Library/[^/]*"
)
# The variables that move a cache, but not one of downloads, of the runner or of perfbot.
CACHE_VARIABLE = re.compile(
    r"(?!HF_|HUGGINGFACE_|MODELSCOPE_|KAGGLEHUB_|\w*TRANSFORMERS_|PIP_|UV_|S?CCACHE_|RUNNER_|PYTHON|PERFBOT_)"
    r"(XDG_\w+_HOME|\w*CACHE_?(DIR|DIRECTORY|FOLDER|HOME|PATH|ROOT)?|TORCH_EXTENSIONS_DIR|TRITON_HOME)"
)
# These bound the time that a large home folder costs.
MOST_ENTRIES = 1000
LARGEST_COPY = 2**16


class Home:
    def __init__(self, shared: Collection[Path]) -> None:
        """The `shared` folders are linked as they are, beside the well-known ones."""
        self.real = Path(os.path.expanduser("~"))
        self.variables = {
            name: Path(value)
            for name, value in os.environ.items()
            if CACHE_VARIABLE.fullmatch(name) and os.path.isabs(value)
        }
        self.caches = self.variables.get("XDG_CACHE_HOME", self.real / ".cache")
        self.shared = set(map(os.path.realpath, shared))
        for folder in shared:
            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
        # Each with its place in a mirror.
        self.common = {
            path: f".perfbot-{name}" for name, path in self.variables.items() if name.startswith("XDG_")
        }
        self.common |= {self.real / name: name for name in COMMON_FOLDERS}

    def environment(self, own: Path) -> dict[str, str]:
        """Returns the variables that lead a process to this mirror, which is made at the first call."""
        places = {
            name: own / self.common.get(path, f".perfbot-{name}") for name, path in self.variables.items()
        }
        if not own.exists():
            self._mirror(self.real, own)
            for name, place in places.items():
                if not os.path.lexists(place):
                    place.parent.mkdir(parents=True, exist_ok=True)
                    self._mirror(self.variables[name], place)
        places |= {
            "HOME": own,
            "PERFBOT_USER_HOME": self.real,
            # These may not exist yet, and a model must be fetched once, not by each side of each run.
            "HF_HOME": Path(os.path.expanduser(os.environ.get("HF_HOME", self.caches / "huggingface"))),
            "TORCH_HOME": Path(os.path.expanduser(os.environ.get("TORCH_HOME", self.caches / "torch"))),
            # transformers copies a model's own code there, and imports it from there.
            "HF_MODULES_CACHE": own / ".perfbot-modules",
        }
        return {name: str(place) for name, place in places.items()}

    def _mirror(self, source: Path, target: Path) -> None:
        """Mirrors as many levels as hold MOST_ENTRIES together. The folders below those are links."""
        if source == self.real or (source in self.common and self._is_unshared(source)):
            target.mkdir(parents=True, exist_ok=True)
            for inner in source.glob("*"):
                self._mirror(inner, target / inner.name)
            return
        level, room = {source: target}, MOST_ENTRIES
        while level:
            folders = {path for path in level if self._is_own_folder(path)}
            entries = (inner for folder in folders for inner in folder.glob("*"))
            below = list(itertools.islice(entries, room + 1))
            room -= len(below)
            for path, twin in level.items():
                if path in folders and room >= 0:
                    twin.mkdir()
                else:
                    _copy_or_link(path, twin)
            level = {inner: level[inner.parent] / inner.name for inner in below if room >= 0}

    def _is_unshared(self, path: Path) -> bool:
        return os.path.realpath(path) not in self.shared

    def _is_own_folder(self, path: Path) -> bool:
        name = str(path).replace(f"{self.caches}/", ".cache/").removeprefix(f"{self.real}/")
        is_readable = not SHARED.fullmatch(name) and os.path.isdir(path) and os.access(path, os.R_OK)
        return is_readable and self._is_unshared(path)


def _copy_or_link(source: Path, target: Path) -> None:
    # A file may vanish meanwhile, or be another user's.
    with contextlib.suppress(OSError):
        status = source.stat()
        # A private file may be a credential, which must not be copied, and which its program may renew.
        if source.is_file() and status.st_size <= LARGEST_COPY and status.st_mode & 0o044:
            shutil.copy2(source, target)
        else:
            target.symlink_to(source)
