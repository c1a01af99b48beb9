"""The error of precision="fast" on trained checkpoints, beside OpenVINO's own in bfloat16.

An error is the root mean square of the difference from the same engine's float32 results, over that
of the results. Without AVX512-BF16, CC="cc -DEMULATE_BFLOAT16" gives minigraph the same roundings.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from cases import trained_models

Arrays = list[np.ndarray]
DRAWS = 8  # of the inputs, as one batch may give only a few outputs


def relative_error(found: Arrays, wanted: Arrays) -> float:
    """Of the worst output."""
    pairs = zip(found, wanted, strict=True)
    return max(float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in pairs)


def stack(results: list[Arrays]) -> Arrays:
    return [np.stack(output) for output in zip(*results, strict=True)]


def our_error(symbol: Any, params: dict[str, Any], inputs: dict[str, np.ndarray]) -> float:
    import minigraph as mx

    def outputs(precision: str) -> Arrays:
        shapes = {name: draws.shape[1:] for name, draws in inputs.items()}
        options = mx.BindOptions(precision=precision)
        executor = symbol.simple_bind(mx.cpu(), grad_req="null", options=options, **shapes)
        executor.copy_params_from(params, params, allow_extra_params=True)
        batches = ({name: each[n] for name, each in inputs.items()} for n in range(DRAWS))
        return stack([[x.asnumpy() for x in executor.forward(**batch)] for batch in batches])

    return relative_error(outputs("fast"), outputs("strict"))


def openvino_error(folder: Path) -> float:
    """This runs in OpenVINO's Python."""
    import openvino

    inputs = dict(np.load(folder / "inputs.npz"))

    def outputs(precision: str) -> Arrays:
        settings = {"INFERENCE_PRECISION_HINT": precision}
        model = openvino.Core().compile_model(folder / "model.onnx", "CPU", settings)
        names = [port.any_name for port in model.inputs]  # which leaves out the labels
        batches = ({name: inputs[name][n] for name in names} for n in range(DRAWS))
        return stack([[*model(batch).to_tuple()] for batch in batches])

    return relative_error(outputs("bf16"), outputs("f32"))


def compare(prefix: Path, described: dict[str, Any], python: str) -> tuple[float, float]:
    import minigraph as mx

    symbol, arguments, states = mx.model.load_checkpoint(str(prefix), 0)
    random = np.random.RandomState(0)
    inputs = {
        name: random.uniform(*each["range"], (DRAWS, *each["shape"])).astype("float32")
        for name, each in described.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        shapes = {name: tuple(each["shape"]) for name, each in described.items()}
        mx.onnx.export_model(symbol, (arguments, states), shapes, "float32", f"{folder}/model.onnx")
        np.savez(f"{folder}/inputs.npz", **inputs)
        theirs = subprocess.check_output([python, __file__, "--serve", folder])
    return our_error(symbol, arguments | states, inputs), float(theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="checkpoints, and their manifest.json")
    parser.add_argument("--openvino", default=sys.executable, metavar="PYTHON", help="its Python")
    options = parser.parse_args()
    print("| checkpoint | minigraph | openvino | minigraph / openvino |\n|---|--:|--:|--:|")
    for prefix, inputs in trained_models(options.folder):
        ours, theirs = compare(prefix, inputs, options.openvino)
        ratio = f"{ours / theirs:.2f}" if theirs else ""
        print(f"| {prefix.parent.name} | {ours:.1e} | {theirs:.1e} | {ratio} |", flush=True)


if __name__ == "__main__":
    print(openvino_error(Path(sys.argv[2]))) if sys.argv[1:2] == ["--serve"] else main()
