"""From kernels' sources to functions that can be called, through the cache."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from minigraph.base import MXNetError
from minigraph.codegen import cache
from minigraph.codegen.render import HEADERS
from minigraph.codegen.structures import layout_checks

# Starting the compiler and reading the headers costs more than a small formula does, so formulas
# are compiled together. A limit on their number lets a large graph use several cores.
_FORMULAS_PER_UNIT = 24


class Kernel(NamedTuple):
    """The function `entry` of some source.

    Sources with `share` set may be compiled as one file, so they write their function's name as
    ENTRY, which is replaced by a unique one.
    """

    source: str
    entry: str
    flags: tuple[str, ...] = ()
    share: bool = False

    @classmethod
    def from_file(cls, name: str, entry: str, *flags: str, **macros: object) -> Kernel:
        defines = [f"-D{macro}={value}" for macro, value in macros.items()]
        return cls(f'#include "{name}"\n', entry, (*flags, *defines))

    def taking(self, *structures: Any) -> Kernel:
        """The same kernel, which compiles only if C lays out these structures as Python does."""
        return self._replace(source=self.source + "".join(map(layout_checks, structures)))


class Loader:
    """A back end says how to call its compiler, and how to find a function in what that makes."""

    suffix = ".c"

    def __init__(self, command: Sequence[str], folder: Path, *identity: object) -> None:
        self.command = command
        self._includes = [f"-I{folder}", f"-I{HEADERS}"]
        status = os.stat(command[0])
        facts = repr((command, status.st_mtime_ns, status.st_size, identity))
        self._identity = cache.digest(facts, cache.digest_files(folder, HEADERS))
        self._functions: dict[Kernel, Any] = {}

    def commands(self, flags: Sequence[str]) -> Sequence[Sequence[str]]:
        """Ways to compile with these flags, to be tried in turn. The files' names follow."""
        raise NotImplementedError

    def open(self, binary: Path, symbols: Sequence[str]) -> Sequence[Any]:
        raise NotImplementedError

    def load(self, kernels: Collection[Kernel]) -> dict[Kernel, Any]:
        """Return each kernel's function, compiling those that are not in the cache."""
        found: dict[Path, list[Kernel]] = {}
        missing: dict[str, list[Kernel]] = {}
        for kernel in dict.fromkeys(kernels):
            if kernel not in self._functions:
                if path := cache.find(self._key(kernel)):
                    found.setdefault(path, []).append(kernel)
                else:
                    missing.setdefault("" if kernel.share else self._key(kernel), []).append(kernel)
        if missing:
            shared = missing.pop("", [])
            count = -(-len(shared) // _FORMULAS_PER_UNIT)
            units = [*missing.values(), *(shared[start::count] for start in range(count))]
            pool = ThreadPoolExecutor(os.cpu_count())
            try:
                for unit, binary in zip(units, pool.map(self.compile, units), strict=True):
                    found.setdefault(cache.store(map(self._key, unit), binary), []).extend(unit)
            finally:
                pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C waits for no compiler
        for path, unit in found.items():
            functions = self.open(path, [self._symbol(kernel) for kernel in unit])
            self._functions.update(zip(unit, functions, strict=True))
        return {kernel: self._functions[kernel] for kernel in kernels}

    def source(self, unit: Sequence[Kernel]) -> str:
        sources = (kernel.source.replace("ENTRY", self._symbol(kernel)) for kernel in unit)
        return "\n".join(dict.fromkeys(sources))

    def compile(self, unit: Sequence[Kernel]) -> bytes:
        with tempfile.TemporaryDirectory(prefix="minigraph-") as folder:
            code, binary = Path(folder, f"kernel{self.suffix}"), Path(folder, "kernel.bin")
            code.write_text(self.source(unit))
            for command in self.commands([*unit[0].flags, *self._includes]):
                command = [*command, str(code), "-o", str(binary), "-lm"]
                result = subprocess.run(command, capture_output=True, text=True, errors="replace")
                if result.returncode == 0 and binary.exists():
                    return binary.read_bytes()
                if result.returncode < 0:  # it was killed, which other flags would not fix
                    break
        complaint = " ".join(result.stderr.split())[:600] or f"exit status {result.returncode}"
        raise MXNetError(f"the compiler {self.command[0]} failed: {complaint}")

    def _key(self, kernel: Kernel) -> str:
        """The functions of one source have one key, as they are compiled together."""
        return cache.digest(self._identity, kernel.source, *kernel.flags)

    def _symbol(self, kernel: Kernel) -> str:
        return f"{kernel.entry}_{self._key(kernel)}" if kernel.share else kernel.entry
