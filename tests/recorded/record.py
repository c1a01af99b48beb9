"""Record MXNet 1.9.1's results. From tests/, under real MXNet: python -m recorded.record AREA...

The area `mxnet` is operators.py and scripts.py. The others are the modules in areas/.
"""

import functools
import importlib
import os
import pkgutil
import sys
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from recorded import areas, operators, scripts


class Area(NamedTuple):
    scenarios: dict
    path: Path


def _run_script(mx, name):
    values = scripts.SCRIPTS[name](mx, np.random.RandomState(zlib.crc32(name.encode())))
    return [value.asnumpy() if hasattr(value, "asnumpy") else np.array(value) for value in values]


def _area(name):
    module = importlib.import_module(f"recorded.areas.{name}")
    return Area(module.SCENARIOS, Path(module.__file__).with_suffix(".npz"))


_SCRIPTS = {name: functools.partial(_run_script, name=name) for name in scripts.SCRIPTS}
AREAS = {
    "mxnet": Area(
        {**operators.scenarios(operators.RECIPES), **_SCRIPTS},
        Path(__file__).with_name("mxnet.npz"),
    ),
    **{each.name: _area(each.name) for each in pkgutil.iter_modules(areas.__path__)},
}

if __name__ == "__main__":
    os.environ.update(
        MXNET_MKLDNN_ENABLED="0", MXNET_SUBGRAPH_BACKEND="NONE", MXNET_ENGINE_TYPE="NaiveEngine"
    )
    os.environ["MXNET_USE_MKLDNN_RNN"] = "0"  # or RNN fails without MKL-DNN
    import mxnet

    for area in (AREAS[name] for name in sys.argv[1:] or AREAS):
        results = {
            f"{name}/{number}": value
            for name, scenario in area.scenarios.items()
            for number, value in enumerate(scenario(mxnet))
        }
        np.savez_compressed(area.path, **results)
