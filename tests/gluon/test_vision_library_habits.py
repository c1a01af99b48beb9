"""What GluonCV relies on. tests/clients/compare_vision.py runs the library itself."""

import pytest
from support import python

import minigraph as mx


def test_moving_a_parameter_that_has_no_values_is_a_value_error():
    """Its detectors move every parameter, and skip those that raise this."""
    with pytest.raises(ValueError, match="'weight' has not been initialized"):
        mx.gluon.Parameter("weight", shape=(2,)).reset_ctx(mx.cpu())


@pytest.mark.parametrize(("name", "value"), [("zeros_like", 0), ("ones_like", 1)])
def test_a_filled_copy_takes_a_dtype_and_keeps_its_inputs_type(name, value):
    """CenterNet passes one, and so its exported graph has it."""
    net = mx.sym.load_json(getattr(mx.sym, name)(mx.sym.var("x"), dtype="int64").tojson())
    (result,) = net.eval(x=mx.nd.array([5], dtype="int32"))
    assert (result.asscalar(), result.dtype.__name__) == (value, "int32")


def test_alexnet_is_both_a_module_and_a_function():
    script = """
import minigraph; minigraph.install_as_mxnet()
from mxnet.gluon.model_zoo.vision.alexnet import AlexNet
from mxnet.gluon.model_zoo import vision
print(isinstance(vision.alexnet(), AlexNet))
"""
    assert python("-c", script).stdout == "True\n"
