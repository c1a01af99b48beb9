"""Running an MXNet script as it is, with any processes that it starts."""

from __future__ import annotations

import importlib.util
import multiprocessing.spawn
import os
import runpy
import sys
from pathlib import Path
from typing import Any

from minigraph.base import cached
from minigraph.compat.importing import install_as_mxnet
from minigraph.compat.old_python import restore_old_names

_SEARCH_PATH = str(Path(__file__).with_name("search_path"))


def run_script(path: str, arguments: list[str]) -> None:
    if not os.path.isfile(path):
        sys.exit(f"minigraph: {path}: No such file")
    prepare_process()
    sys.argv[:], sys.path[0] = [path, *arguments], os.path.dirname(os.path.realpath(path))
    runpy.run_path(path, run_name="__main__")


def run_module(name: str, arguments: list[str]) -> None:
    prepare_process()
    sys.argv[:] = ["-m", *arguments]
    parts = name.split(".")
    for count in range(1, len(parts) + 1):  # a module that the script itself lacks is another error
        if not all(parts) or importlib.util.find_spec(".".join(parts[:count])) is None:
            sys.exit(f"minigraph: No module named {name}")
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def prepare_process() -> None:
    install_as_mxnet()
    restore_old_names()
    _prepare_children()


@cached
def _prepare_children() -> None:
    folders = [each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    if _SEARCH_PATH not in folders:
        os.environ["PYTHONPATH"] = os.pathsep.join([_SEARCH_PATH, *folders])
    # multiprocessing's children run the script again, which may use an old name before it imports
    # mxnet. They unpickle this data first.
    original = multiprocessing.spawn.get_preparation_data
    vars(multiprocessing.spawn)["get_preparation_data"] = lambda name: {
        **original(name),
        "minigraph": _PreparesProcess(),
    }


class _PreparesProcess:
    def __reduce__(self) -> tuple[Any, ...]:
        return runpy.run_path, (os.path.join(_SEARCH_PATH, "mxnet.py"),)
