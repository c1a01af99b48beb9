"""Finding the system's C compiler, and turning kernels into addresses that can be called."""

from __future__ import annotations

import ctypes
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from minigraph.base import MXNetError
from minigraph.codegen import cache
from minigraph.codegen.render import HEADERS

KERNELS = Path(__file__).with_name("kernels")

_FLAGS = (
    *("-std=gnu11", "-O3", "-shared", "-fPIC", "-pthread"),
    *("-ffp-contract=off", "-fno-strict-aliasing"),
    *("-fno-trapping-math", "-fno-math-errno"),  # or selects and sqrt do not vectorise
)
# The first of these that the compiler takes is used.
_TARGETS = (("-march=native", "-mprefer-vector-width=512"), ("-mcpu=native",), ())
_FORMULAS_PER_UNIT = 24


class Kernel(NamedTuple):
    """The function `entry` of some C source.

    Sources that `share` may be compiled together, and must write their function's name as ENTRY.
    """

    source: str
    entry: str
    flags: tuple[str, ...] = ()
    share: bool = False

    @classmethod
    def from_file(cls, name: str, entry: str, *flags: str, **macros: object) -> Kernel:
        defines = [f"-D{macro}={value}" for macro, value in macros.items()]
        return cls(f'#include "{name}"\n', entry, (*flags, *defines))


class Compiler:
    """Raises MXNetError if there is none. `CC` may name one, with flags of its own."""

    def __init__(self) -> None:
        chosen = shlex.split(os.environ.get("CC", ""))
        names = chosen[:1] or ["cc", "gcc", "clang"]
        program = next(filter(None, map(shutil.which, names)), None)
        if program is None:
            raise MXNetError(f"no C compiler was found (looked for {', '.join(names)})")
        self.command = [program, *chosen[1:]]
        status = os.stat(program)
        self._identity = cache.digest(
            repr((self.command, status.st_mtime_ns, status.st_size, _FLAGS, _TARGETS)),
            _processor(),
            cache.digest_files(KERNELS, HEADERS),
        )
        self._targets: Sequence[tuple[str, ...]] = _TARGETS
        self._addresses: dict[Kernel, int] = {}

    def load(self, kernels: Collection[Kernel]) -> dict[Kernel, int]:
        """Return the address of each kernel, compiling those that are not in the cache."""
        missing = []
        for kernel in dict.fromkeys(kernels):
            if kernel not in self._addresses:
                if path := cache.find(self._key(kernel)):
                    self._open(path, [kernel])
                else:
                    missing.append(kernel)
        if missing:
            shared = [kernel for kernel in missing if kernel.share]
            units = [[kernel] for kernel in missing if not kernel.share]
            count = -(-len(shared) // _FORMULAS_PER_UNIT)
            units += [shared[start::count] for start in range(count)]
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                for unit, binary in zip(units, pool.map(self._compile, units), strict=True):
                    self._open(cache.store(map(self._key, unit), binary), unit)
        return {kernel: self._addresses[kernel] for kernel in kernels}

    def library(self, kernel: Kernel) -> ctypes.CDLL:
        """The whole library of a kernel that is compiled alone."""
        key = self._key(kernel)
        return _open_library(cache.find(key) or cache.store([key], self._compile([kernel])))

    def _key(self, kernel: Kernel) -> str:
        return cache.digest(self._identity, repr(kernel))

    def _symbol(self, kernel: Kernel) -> str:
        return f"{kernel.entry}_{self._key(kernel)}" if kernel.share else kernel.entry

    def _open(self, path: Path, kernels: Sequence[Kernel]) -> None:
        library = _open_library(path)
        for kernel in kernels:
            self._addresses[kernel] = address_of(library, self._symbol(kernel))

    def _compile(self, unit: Sequence[Kernel]) -> bytes:
        source = "\n".join(kernel.source.replace("ENTRY", self._symbol(kernel)) for kernel in unit)
        with tempfile.TemporaryDirectory(prefix="minigraph-") as folder:
            code, binary = Path(folder, "kernel.c"), Path(folder, "kernel.so")
            code.write_text(source)
            for target in self._targets:
                program, *user_flags = self.command
                flags = [
                    *_FLAGS,
                    *target,
                    *unit[0].flags,
                    *user_flags,
                    f"-I{KERNELS}",
                    f"-I{HEADERS}",
                ]
                command = [program, *flags, str(code), "-o", str(binary), "-lm"]
                result = subprocess.run(command, capture_output=True, text=True, errors="replace")
                if result.returncode == 0 and binary.exists():
                    self._targets = [target]
                    return binary.read_bytes()
        complaint = " ".join(result.stderr.split())[:600] or f"exit status {result.returncode}"
        raise MXNetError(f"the C compiler {self.command[0]} failed: {complaint}")


def address_of(library: ctypes.CDLL, symbol: str) -> int:
    return ctypes.cast(library[symbol], ctypes.c_void_p).value or 0


def _open_library(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise MXNetError(
            f"a compiled kernel could not be loaded: {error}",
            "set XDG_CACHE_HOME to a folder that may hold programs",
        ) from None


def _processor() -> str:
    """What -march=native depends on, so that machines can share a home folder."""
    try:
        with open("/proc/cpuinfo") as file:
            first = file.read(8192).split("\n\n")[0].splitlines()
    except OSError:
        return f"{platform.machine()} {platform.node()}"
    steady = ("model", "cpu family", "flags", "Features", "CPU part", "isa", "cpu\t")
    return "\n".join([platform.machine(), *(line for line in first if line.startswith(steady))])
