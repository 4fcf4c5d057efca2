"""One file for each format, found automatically. A file defines:

- `NAME`;
- `recognises(document)`, from the content alone;
- `read(document, reading)`, which calls `reading.add` for each result and `reading.leave_out` for the rest,
  and raises `Unreadable` for a fault.
"""

import importlib
import pkgutil
from functools import cache
from types import ModuleType


@cache
def readers() -> list[ModuleType]:
    return [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
