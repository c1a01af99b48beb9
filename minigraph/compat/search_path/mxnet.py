"""Running this puts minigraph in the place of `mxnet`. It is the copy that the parent used."""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path

if "minigraph" not in sys.modules:
    spec = importlib.machinery.PathFinder.find_spec("minigraph", [str(Path(__file__).parents[3])])
    assert spec and spec.loader
    sys.modules["minigraph"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["minigraph"])
if __name__ == "mxnet":
    del sys.modules["mxnet"]
importlib.import_module("minigraph.compat.launch").prepare_process()
