"""Keeps torch and MLX on the CPU. A hosted macOS runner says that it has a GPU, and then fails to allocate on it.

Run this file with an environment's Python, and every process of that environment imports it.
"""

import importlib.abc
import importlib.util
import shutil
import sys
import sysconfig
from pathlib import Path


def hide_from_torch(torch):
    torch._C._mps_is_available = lambda: False


def hide_from_mlx(mx):
    mx.metal.is_available = lambda: False
    mx.set_default_device(mx.cpu)


class Finder(importlib.abc.MetaPathFinder):
    """Changes each framework as its import ends, since importing it early would be measured."""

    waiting = {"torch": hide_from_torch, "mlx.core": hide_from_mlx}
    is_searching = False

    def find_spec(self, name, path, target=None):
        if name not in self.waiting or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec:
            execute = spec.loader.exec_module

            def execute_and_hide(module):
                execute(module)
                self.waiting[name](module)

            spec.loader.exec_module = execute_and_hide
        return spec


if __name__ == "__main__":
    packages = Path(sysconfig.get_path("purelib"))
    shutil.copy(__file__, packages)
    (packages / "hide_metal.pth").write_text("import hide_metal\n")
else:
    sys.meta_path.insert(0, Finder())
