"""OpenVINO, in float32. It has no backward pass."""

from __future__ import annotations

import openvino
from cases import Case

from peers import Prepared
from peers.onnxruntime_peer import to_onnx

VERSION = openvino.__version__.partition("-")[0]


def prepare(case: Case, threads: int, gpu: bool) -> Prepared | None:
    """Where the case allows rounding it runs as it comes, which is in bfloat16 if it can."""
    if gpu or not case.is_network or not (model := to_onnx(case)):
        return None
    settings: dict[str, object] = {"INFERENCE_NUM_THREADS": threads}
    if case.precision != "fast":
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    core = openvino.Core()
    request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
    request.get_input_tensor().data[:] = case.values()["data"]
    return lambda: request.infer(share_outputs=True), lambda: [request.get_output_tensor().data]
