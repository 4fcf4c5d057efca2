"""The worker's entry point, run by path so that its interpreter needs no perfbot installed."""

import importlib.util
import json
import sys


def load_package(name: str, folder: str) -> None:
    spec = importlib.util.spec_from_file_location(name, f"{folder}/__init__.py")
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("perfbot's workers need Python 3.10 or later. Change the `python` setting.")
    config = json.loads(sys.argv.pop(1))
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
    # The controller's own copy, whatever the environment or the checkout holds.
    for name, folder in config.pop("packages").items():
        load_package(name, folder)

    from perfbot.worker import layout

    layout.shuffle(config.pop("layout", 0))

    from perfbot.worker.serve import serve

    serve(**config)
