"""Takes the C++ toolchain's start-up, which no model can change, out of a CPU compile."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any


@functools.cache
def warm_up() -> None:
    """Uses private parts of Inductor. Where a release lacks them, compiling is only slower."""
    # A missing compiler is reported by the real compile, if that needs one.
    with contextlib.suppress(Exception):
        from torch._inductor import cpu_vec_isa

        cpu_vec_isa.VecISA.check_build = _remembered(cpu_vec_isa.VecISA.check_build)
        cpu_vec_isa.pick_vec_isa()


def _remembered(check_build: Callable[[Any, str], bool]) -> Callable[[Any, str], bool]:
    """Inductor tests each instruction set in every process, by a build and a fresh `import torch`.

    A pass holds for as long as the compiler, the flags and torch stay the same. A failure is tried again.
    """
    import torch
    from torch._inductor.cpu_vec_isa import _get_isa_dry_compile_fingerprint
    from torch._inductor.runtime.runtime_utils import default_cache_dir

    def check(isa: Any, code: str) -> bool:
        key = f"{_get_isa_dry_compile_fingerprint(isa.build_arch_flags())} {torch.__file__} {code}"
        passed = Path(default_cache_dir(), "perfbot", hashlib.sha256(key.encode()).hexdigest())
        if passed.exists():
            return True
        if not check_build(isa, code):
            return False
        with contextlib.suppress(OSError):
            passed.parent.mkdir(parents=True, exist_ok=True)
            passed.touch()
        return True

    return check
