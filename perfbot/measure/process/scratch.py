"""A run's temporary folder, outside the user's tree, and the promise that nothing outlives the run."""

import contextlib
import fcntl
import getpass
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from perfbot.errors import PerfbotError
from perfbot.files import locked
from perfbot.measure.process.home import Home

# In the environment of each worker, and so of all that it starts. Its value begins with the run's folder.
MARKER = "PERFBOT_WORKER"
# multiprocessing puts sockets in the temporary folder, and a socket's path must fit in 104 bytes.
LONGEST_TEMPORARY_PATH, SHORT_LINKS = 64, Path("/tmp")
# Some disks take minutes to remove a large repository's copies. After this, the guardian goes on by itself.
CLEARING_SECONDS = 3


class Scratch:
    def __init__(self, shared: Iterable[Path] = ()) -> None:
        """The `shared` folders are the same for both sides, even if they lie in the home folder."""
        home = Path(tempfile.gettempdir()).resolve() / f"perfbot-{os.getuid()}"
        home.mkdir(mode=0o700, exist_ok=True)
        if home.is_symlink() or home.stat().st_uid != os.getuid():
            raise PerfbotError(f"{home} belongs to another user. Remove it, or set TMPDIR to another folder.")
        self.user_home = Home([home, *shared])
        with locked(home):
            for folder in home.glob("run-*"):
                # A folder that nobody holds was abandoned.
                with contextlib.suppress(OSError), locked(folder, wait=False):
                    clear(folder)
            self.path = Path(tempfile.mkdtemp(prefix="run-", dir=home))
            # The guardian holds it too, for as long as it is still removing the folder.
            self.lock = os.open(self.path, os.O_RDONLY)
            fcntl.flock(self.lock, fcntl.LOCK_EX)
        # It outlives a killed controller, which is how stopped workers die on macOS, and their children anywhere.
        self.guardian = subprocess.Popen(
            [sys.executable, "-m", "perfbot.measure.process.guardian", self.path],
            stdin=subprocess.PIPE,
            # Its closing tells at once that the guardian has ended.
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
            bufsize=0,
            pass_fds=[self.lock],
        )

    def __enter__(self) -> "Scratch":
        return self

    def __exit__(self, *_: object) -> None:
        # The guardian clears up, as no second Ctrl-C can stop it halfway.
        self._tell(0)
        try:
            self.guardian.communicate(timeout=CLEARING_SECONDS)
        except subprocess.TimeoutExpired:
            end_marked(lambda marker: marker.startswith(f"{self.path}/"))
        if self.guardian.returncode:
            clear(self.path)
        os.close(self.lock)

    def own_folders(self, checkout: Path) -> dict[str, str]:
        """The environment that gives a checkout's build and workers a temporary folder and a home of their own."""
        folder = Path(f"{checkout}.tmp")
        if not folder.exists():
            folder.mkdir()
            # Inductor's precompiled headers take ten seconds to make, and hold nothing of either side.
            with contextlib.suppress(KeyError, OSError):
                shared = Path(tempfile.gettempdir(), f"torchinductor_{getpass.getuser()}")
                shared.mkdir(exist_ok=True)
                (folder / shared.name).symlink_to(shared)
        if len(str(folder)) > LONGEST_TEMPORARY_PATH:
            link = SHORT_LINKS / f"perfbot-{self.path.name}-{checkout.name}"
            with contextlib.suppress(OSError):
                link.symlink_to(folder)
            folder = link if link.resolve() == folder else folder
        temporary = {"TMPDIR": str(folder), "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor"}
        return self.user_home.environment(Path(f"{checkout}.home")) | temporary

    def watch(self, group: int) -> None:
        """Has the guardian end this process group if the controller dies."""
        self._tell(group)

    def forget(self, group: int) -> None:
        self._tell(-group)

    def _tell(self, number: int) -> None:
        assert self.guardian.stdin
        with contextlib.suppress(BrokenPipeError):
            self.guardian.stdin.write(b"%d\n" % number)


def clear(folder: Path) -> None:
    end_marked(lambda marker: marker.startswith(f"{folder}/"))
    for link in SHORT_LINKS.glob(f"perfbot-{folder.name}-*"):
        with contextlib.suppress(OSError):
            link.unlink()
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        # A benchmark or a build may have left folders that cannot be written to.
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                with contextlib.suppress(OSError):
                    if not path.is_symlink():
                        path.chmod(stat.S_IRWXU)
        shutil.rmtree(folder, ignore_errors=True)


def end_marked(is_ours: Callable[[str], bool]) -> None:
    """Kills the processes that a worker started, wherever they have since moved in the process tree."""
    import psutil

    def marked(process: psutil.Process) -> bool:
        try:
            return is_ours(process.environ().get(MARKER, ""))
        # On macOS it now and then raises SystemError (psutil issue 2854).
        except (psutil.Error, OSError, SystemError):
            return False

    # Again, in case one was forking at that moment.
    for _ in range(20):
        if not (found := [process for process in psutil.process_iter() if marked(process)]):
            return
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.kill()


def signal_groups(groups: Iterable[int], number: signal.Signals) -> None:
    for group in groups:
        # macOS refuses with PermissionError when only zombies are left.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)
