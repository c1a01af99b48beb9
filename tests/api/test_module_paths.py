"""MXNet's paths to what is offered, and placeholders for what is not."""

import functools
import pickle
import re

import numpy as np
import pytest
from recorded.training import PATH
from support import python

import minigraph as mx

IMPORTS = """
import minigraph
from minigraph.model import _create_kvstore
from minigraph.gluon import HybridBlock
from minigraph.module.module import Module
import minigraph.nd.sparse, minigraph.contrib.amp
assert Module is minigraph.mod.Module and minigraph.nd.sparse.__name__ == "minigraph.ndarray.sparse"
minigraph.install_as_mxnet()

import mxnet as mx, mxnet.contrib.symbol, mxnet.executor_manager, mxnet.module.executor_group
import mxnet.gluon.model_zoo.vision.resnet as resnet, mxnet.ndarray.linalg, mxnet.rnd
from mxnet.base import _LIB, _as_list, check_call, integer_types, py_str
from mxnet.contrib.ndarray import box_nms, quantize
from mxnet.contrib.svrg_optimization.svrg_module import SVRGModule
from mxnet.gluon.loss import _apply_weighting
from mxnet.initializer import Xavier
from mxnet.io.io import DataBatch
from mxnet.kvstore.kvstore import KVStore
from mxnet.module.base_module import BaseModule, _check_input_names, _parse_data_desc
from mxnet.module.sequential_module import SequentialModule
from mxnet.ndarray import _DTYPE_MX_TO_NP
from mxnet.ndarray.ndarray import NDArray, zeros
from mxnet.optimizer.optimizer import SGD
from mxnet.symbol.symbol import Group
from mxnet.test_utils import verify_generator
assert (DataBatch, SGD, KVStore) == (mx.io.DataBatch, mx.optimizer.SGD, mx.kv.KVStore)
assert (BaseModule, SequentialModule) == (mx.mod.BaseModule, mx.mod.SequentialModule)
assert (zeros, Group, box_nms) == (mx.nd.zeros, mx.sym.Group, mx.nd.contrib.box_nms)
assert mx.contrib.sym is mx.sym.contrib and mx.rnd is mx.random and not mx.is_np_array()
assert mx.gluon.nn.SymbolBlock is mx.gluon.SymbolBlock is minigraph.gluon.SymbolBlock
for line in "from mxnet.gluon import metric", "import mxnet.nonsense", "import mxnet.io.nonsense":
    try:
        exec(line)
    except ImportError:
        print("refused")

import numpy as np
from mxnet import *
from mxnet.gluon import *
from mxnet.gluon.nn import *
class Net(HybridSequential, Block): pass
print(np.__name__, autograd.__name__, nd.__name__)
"""


def test_every_form_of_import():
    printed = python("-W", "error", "-c", IMPORTS).stdout.split()
    assert printed == [*["refused"] * 3, "numpy", "minigraph.autograd", "minigraph.ndarray"]


def test_each_of_mxnets_names_is_there_or_has_a_placeholder():
    with np.load(PATH) as archive:
        paths = archive["names"].astype(str).tolist()
    missing = set()
    for path in paths:
        *parents, name = path.split(".")
        if not hasattr(functools.reduce(getattr, parents, mx), name):
            missing.add(path)
    assert len(paths) > 2000 and not missing


def test_a_placeholder_can_be_subclassed_and_probed_but_not_used():
    absent = mx.rtc.CudaModule

    class Uses(absent):
        def __init__(self):
            super().__init__("source")

    class Alone(absent):
        def __init__(self):
            self.own = 1

    assert issubclass(Uses, absent) and isinstance(Alone(), absent) and not isinstance(1, absent)
    assert Alone().own == 1 and not hasattr(Alone(), "get_kernel")
    assert hasattr(mx.rtc, "CudaModule") and not hasattr(absent, "__wrapped__")
    for use in absent, Uses:
        with pytest.raises(
            mx.MXNetError, match=r"^minigraph does not offer mx\.rtc\.CudaModule$"
        ) as raised:
            use()
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


@pytest.mark.parametrize(
    "use",
    [
        lambda: mx.sym.ftrl_update(),
        lambda: mx.nd.contrib.quantize(),
        lambda: mx.nd._internal._slice_assign(),
        lambda: mx.nd.ones(1).as_np_ndarray(),
        lambda: mx.nd.ones(1).slice_assign(),
        lambda: mx.operator.get_operator_arguments("_contrib_fft"),
        lambda: mx.optimizer.create("GroupAdaGrad"),
        lambda: mx.kv.create("dist_async"),
    ],
)
def test_a_real_name_gets_no_spelling_suggestion(use):
    with pytest.raises((mx.MXNetError, AttributeError), match="does not offer") as raised:
        use()
    assert "use '" not in str(raised.value)


def test_a_slip_still_gets_one():
    with pytest.raises(AttributeError, match="use 'Convolution'"):
        mx.sym.Convolutoin()


def test_text_becomes_numbers_or_an_error_that_quotes_it():
    assert mx.nd.array([["1", " 2.5"]]).asnumpy().tolist() == [[1, 2.5]]
    assert mx.nd.array([str(2**60 + 1)], dtype="int64").asscalar() == 2**60 + 1
    with pytest.raises(ValueError, match="1,5"):
        mx.nd.array(["1,5"])


def test_a_logger_is_prepared_once(capsys, tmp_path):
    for _ in range(2):
        logger = mx.log.get_logger("paths", level=mx.log.INFO)
    logger.info("50% done")
    assert re.fullmatch(r"I\d{4} .*test_module_paths.py.*\] 50% done\n", capsys.readouterr().err)
    in_file = mx.log.get_logger("paths in a file", tmp_path / "log")
    in_file.info("unseen"), in_file.error("seen")
    in_file.handlers.pop().close()
    assert (tmp_path / "log").read_text() == "seen\n"
