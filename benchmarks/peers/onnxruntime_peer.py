"""ONNX Runtime, with its input and output bound. It has no backward pass."""

from __future__ import annotations

from typing import Any

import onnxruntime
from cases import Case, Layer
from onnx import TensorProto, helper

from peers import Prepared

VERSION = onnxruntime.__version__

ACTIVATIONS = {
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "softrelu": "Softplus",
    "leaky": "LeakyRelu",
    "elu": "Elu",
    "gelu": "Gelu",
}


def nodes_for(layer: Layer) -> list[Any]:
    attrs, name = layer.attrs, layer.name
    if layer.op != "Pooling":
        alpha = {"alpha": attrs["slope"]} if attrs["act_type"] in ("leaky", "elu") else {}
        return [helper.make_node(ACTIVATIONS[attrs["act_type"]], layer.inputs, [name], **alpha)]
    window = {"kernel_shape": attrs["kernel"], "strides": attrs["stride"], "pads": attrs["pad"] * 2}
    kind = "MaxPool" if attrs["pool_type"] == "max" else "AveragePool"
    window.update({} if kind == "MaxPool" else {"count_include_pad": 1})
    if attrs.get("layout") != "NHWC":
        return [helper.make_node(kind, layer.inputs, [name], **window)]
    return [  # ONNX has no other way to say channels-last
        helper.make_node("Transpose", layer.inputs, [f"{name}_in"], perm=(0, 3, 1, 2)),
        helper.make_node(kind, [f"{name}_in"], [f"{name}_out"], **window),
        helper.make_node("Transpose", [f"{name}_out"], [name], perm=(0, 2, 3, 1)),
    ]


def prepare(case: Case, threads: int, gpu: bool) -> Prepared | None:
    if case.gradients or gpu:
        return None
    layers = list(case.layers())
    graph = helper.make_graph(
        [node for layer in layers for node in nodes_for(layer)],
        case.name,
        [helper.make_tensor_value_info("data", TensorProto.FLOAT, case.shapes["data"])],
        [helper.make_tensor_value_info(layers[-1].name, TensorProto.FLOAT, case.output_shape)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    data, output = (
        onnxruntime.OrtValue.ortvalue_from_shape_and_type(shape, TensorProto.FLOAT)
        for shape in (case.shapes["data"], case.output_shape)
    )
    data.update_inplace(case.values()["data"])
    binding = session.io_binding()
    binding.bind_ortvalue_input("data", data)
    binding.bind_ortvalue_output(layers[-1].name, output)
    return lambda: session.run_with_iobinding(binding), lambda: [output.numpy()]
