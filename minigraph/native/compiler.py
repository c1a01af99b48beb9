"""Finding the system's C compiler, and turning kernels into addresses that can be called."""

from __future__ import annotations

import ctypes
import itertools
import os
import platform
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from minigraph.base import MXNetError
from minigraph.codegen.loader import Loader
from minigraph.native.constants import DEFINES

KERNELS = Path(__file__).with_name("kernels")

_FLAGS = (
    *("-std=gnu11", "-O3", "-shared", "-fPIC", "-pthread"),
    *("-ffp-contract=off", "-fno-strict-aliasing"),
    *("-fno-trapping-math", "-fno-math-errno"),  # without these, selects and sqrt stay scalar
    *DEFINES,
)
# The first of these that the compiler takes is used.
_TARGETS = (("-march=native", "-mprefer-vector-width=512"), ("-mcpu=native",), ())


class Compiler(Loader):
    """Raises MXNetError if there is none. `CC` may name one, as in "ccache gcc -O2"."""

    def __init__(self) -> None:
        chosen = shlex.split(os.environ.get("CC", ""))
        names = chosen[:1] or ["cc", "gcc", "clang"]
        program = next(filter(None, map(shutil.which, names)), None)
        if program is None:
            raise MXNetError(f"no C compiler was found (looked for {', '.join(names)})")
        command = [program, *chosen[1:]]
        # Our flags go after the launchers and the compiler, but before the user's, which then win.
        programs = {at: path for at, word in enumerate(command) if (path := shutil.which(word))}
        words = itertools.takewhile(lambda word: not word.startswith("-"), command)
        self._flags_at = max(len([*words]), max(programs) + 1)
        # A new version of the compiler behind a launcher must not find the old one's kernels.
        versions = [(path, os.stat(path).st_mtime_ns) for path in programs.values()]
        super().__init__(command, KERNELS, _FLAGS, _TARGETS, _processor(), versions)

    def commands(self, flags: Sequence[str]) -> Sequence[Sequence[str]]:
        programs, chosen = self.command[: self._flags_at], self.command[self._flags_at :]
        return [[*programs, *_FLAGS, *target, *flags, *chosen] for target in _TARGETS]

    def open(self, binary: Path, symbols: Sequence[str]) -> Sequence[int]:
        """The functions' addresses. A library is never unloaded."""
        try:
            library = ctypes.CDLL(str(binary))
        except OSError as error:
            raise MXNetError(
                f"a compiled kernel could not be loaded: {error}",
                "set XDG_CACHE_HOME to a folder that may hold programs",
            ) from None
        return [ctypes.cast(library[symbol], ctypes.c_void_p).value or 0 for symbol in symbols]


def _processor() -> str:
    """What -march=native depends on, so that machines can share a home folder."""
    try:
        with open("/proc/cpuinfo") as file:
            first = file.read(8192).split("\n\n")[0].splitlines()
    except OSError:
        return f"{platform.machine()} {platform.node()}"
    unchanging = ("model", "cpu family", "flags", "Features", "CPU part", "isa", "cpu\t")
    return "\n".join([platform.machine(), *(line for line in first if line.startswith(unchanging))])
