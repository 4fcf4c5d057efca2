"""The worker's entry point, run by path so that its interpreter needs no perfbot installed."""

import importlib.util
import json
import os
import sys
import types


def load_packages() -> None:
    """Load the controller's own copy of perfbot, whatever the environment or the checkout holds."""
    for name, folder in json.loads(os.environ.get("PERFBOT_PACKAGES", "{}")).items():
        spec = importlib.util.spec_from_file_location(name, f"{folder}/__init__.py")
        assert spec and spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


# multiprocessing runs this file in each child that it spawns, which then imports the benchmark by name.
if __name__ == "__mp_main__":
    load_packages()
    if folder := os.environ.get("PERFBOT_BENCHMARKS"):
        sys.modules["_benchmarks"] = types.ModuleType("_benchmarks")
        sys.modules["_benchmarks"].__path__ = [folder]

if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("perfbot's workers need Python 3.10 or later. Change the `python` setting.")
    config = json.loads(sys.argv.pop(1))
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
    os.environ["PERFBOT_PACKAGES"] = json.dumps(config.pop("packages"))
    load_packages()

    from perfbot.worker import layout

    layout.shuffle(config.pop("layout", 0))

    from perfbot.worker.serve import serve

    serve(**config)
