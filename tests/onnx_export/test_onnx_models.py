"""Public checkpoints, if their folder is there: ../shared/models, or MINIGRAPH_MODELS."""

import json
import os
import runpy
from pathlib import Path

import numpy as np
import pytest
from support import ROOT
from support.exported import assert_matches, open_session

import minigraph as mx

FOLDER = Path(os.environ.get("MINIGRAPH_MODELS", ROOT.parent / "shared/models"))
MANIFEST = FOLDER / "manifest.json"
MODELS = json.loads(MANIFEST.read_text())["models"] if MANIFEST.exists() else []
ABSENT = pytest.param(None, marks=pytest.mark.skip(reason=f"there are no models in {FOLDER}"))


def load(model, check):
    """With the weights that its recorded outputs were made with."""
    home = FOLDER / model["name"]
    net = mx.sym.load(home / "model-symbol.json")
    net = net.get_internals()[model["internal"]] if "internal" in model else net
    given = {
        name: check["uniform"](name, spec["shape"], *spec["range"])
        for name, spec in model["inputs"].items()
    }
    if "params" in model["path"]:
        args, states = mx.model.load_params(home / "model", 0)
        return net, args | states, given["data"]
    arguments, _, states = net.infer_shape(**{name: x.shape for name, x in given.items()})
    shapes = zip(
        net.list_arguments() + net.list_auxiliary_states(), arguments + states, strict=True
    )
    values = {name: check["generate"](name, shape, model) for name, shape in shapes} | given
    data = values.pop("data")
    return net, {n: mx.nd.array(x) for n, x in values.items() if not n.endswith("label")}, data


@pytest.mark.slow
@pytest.mark.parametrize("model", [pytest.param(x, id=x["name"]) for x in MODELS] or [ABSENT])
def test_a_public_model_matches_at_other_batches_and_image_sizes(model, tmp_path):
    check = runpy.run_path(str(FOLDER / "check.py"))
    net, params, data = load(model, check)
    path = tmp_path / "model.onnx"
    session = open_session(
        mx.onnx.export_model(net, params, [data.shape], "f4", path, dynamic=True)
    )
    path.unlink()  # some are large

    outputs = zip(net.list_outputs(), session.run(None, {"data": data}), strict=True)
    check["compare"](list(outputs), model, FOLDER / model["name"] / "expected.npz")  # with MXNet's

    (declared,) = (end.shape for end in session.get_inputs())
    assert isinstance(declared[0], str)
    low, high = model["inputs"]["data"]["range"]
    batch = (len(data) + 1, *data.shape[1:])
    image = [n if isinstance(n, int) else data.shape[at] + 32 for at, n in enumerate(declared)]
    for shape in [batch, (1, *image[1:])][: 1 + (data.ndim == 4 and declared[1:] != image[1:])]:
        inputs = {"data": np.random.uniform(low, high, shape).astype("float32")}
        if "softmax_label" in model["inputs"]:
            inputs["softmax_label"] = np.zeros((shape[0], 1), "float32")
        assert_matches(session, net, params, inputs, 1e-4)
