"""Record MXNet 1.9.1's results for operators.py and scripts.py. Run this under real MXNet."""

import functools
import os
import zlib
from pathlib import Path

import numpy as np
from recorded import operators, scripts

PATH = Path(__file__).with_name("mxnet.npz")


def _run_script(mx, name):
    values = scripts.SCRIPTS[name](mx, np.random.RandomState(zlib.crc32(name.encode())))
    return [value.asnumpy() if hasattr(value, "asnumpy") else np.array(value) for value in values]


SCENARIOS = {
    **{
        f"{name} {number}": functools.partial(operators.run, name=name, number=number)
        for name in operators.RECIPES
        for number in range(operators.DRAWS)
    },
    **{name: functools.partial(_run_script, name=name) for name in scripts.SCRIPTS},
}

if __name__ == "__main__":  # from tests/: python -m recorded.record
    os.environ.update(
        MXNET_MKLDNN_ENABLED="0", MXNET_SUBGRAPH_BACKEND="NONE", MXNET_ENGINE_TYPE="NaiveEngine"
    )
    import mxnet

    results = {
        f"{name}/{number}": value
        for name, scenario in SCENARIOS.items()
        for number, value in enumerate(scenario(mxnet))
    }
    np.savez_compressed(PATH, **results)
