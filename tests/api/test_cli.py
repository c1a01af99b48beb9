"""The commands, and the examples."""

import re

import numpy as np
import pytest
from support import ROOT, array, python

import minigraph as mx
from minigraph.cli import main


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=2, name="fc")
    net = mx.sym.Group([mx.sym.SoftmaxOutput(mx.sym.relu(net, name="act"), name="softmax"), net])
    for epoch in 2, 10:
        args = {"fc_weight": array(np.eye(2, 3)) * epoch, "fc_bias": array([0, 1])}
        mx.model.save_checkpoint("net", epoch, net, args, {})
    np.save("x.npy", np.ones((4, 3), "float64"))
    np.save("wide.npy", np.ones((4, 5)))
    with open("hollow.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (1 << 50, 3)}
        np.lib.format.write_array_header_1_0(file, header)
    return tmp_path


@pytest.mark.parametrize("flags, scale", [([], 10), (["--epoch", "2"], 2)])
def test_run_writes_each_output_under_its_name(folder, capsys, flags, scale):
    assert main(["run", "net", *flags, "--input", "data=x.npy", "--output", "out.npz"]) == 0
    assert "softmax_output: 4x2 float32\nfc_output: 4x2 float32\nRan in" in capsys.readouterr().out
    with np.load("out.npz") as outputs:
        assert outputs["fc_output"].tolist() == [[scale, scale + 1]] * 4
        np.testing.assert_allclose(outputs["softmax_output"][0, 1], 1 / (1 + np.exp(-1)), 1e-6)


@pytest.mark.parametrize(
    "command, message",
    [
        ("run absent --input data=x.npy", "absent-symbol.json: No such file"),
        ("run net --epoch 3 --input data=x.npy", "net-0003.params: No such file"),
        ("run net --input data=absent.npy", "absent.npy: No such file"),
        ("run net", "needs 'data'. To fix: add --input data="),
        ("run net --input dta=x.npy", "use 'data'"),
        ("run net --input data=net-symbol.json", "not a .npy file"),
        ("run net --input data=hollow.npy", "not a .npy file"),
        ("run net --input data=wide.npy", "to go with data (4, 5)"),
        ("run net --input data=x.npy --output absent/out.npz", "absent/out.npz: No such file"),
        ("plan net-symbol.json", "give the whole shape of 'data'"),
        ("summary net-0002.params", "swapped"),
        ("plot net-symbol.json --output a.docx", "not a kind of picture"),
        ("ops Poolin", "use 'Pooling'"),
    ],
)
def test_a_mistake_gets_one_line(folder, capsys, command, message):
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    "command, message",
    [
        ("plot net-symbol.json --shape data=4,3", "digraph"),
        ("plot net-symbol.json --shape data=4,3 --train", "fc_backward"),
        ("summary net-symbol.json --shape data=4,3", "Total params: 8"),
        (
            "plan net-symbol.json --shape data=4,3 --no-inplace --output plan.svg",
            "In place: nothing",
        ),
        ("gradcheck net-symbol.json --shape data=4,3", "3 arguments agree"),
        ("ops", "LeakyReLU"),
        ("ops Pooling", "count_include_pad"),
        ("ops net-symbol.json", "SoftmaxOutput"),
        ("info", "numpy, native"),
    ],
)
def test_commands(folder, capsys, command, message):
    assert main(command.split()) == 0
    assert message in capsys.readouterr().out


EXAMPLES = {
    "demo": "These run in place: relu1",
    "bind_executor": "y = 3.00 x -2.00",
    "plot_network": "Total params: 34622",
    "check_gradients": "Caught: the gradient of x",
    "memory_plan": "Not in place: softsign",
    "new_operator": "mish",
    "composed_operators": "patches",
    "train_lenet": "Held-out accuracy",
    "train_on_images": "Held-out accuracy",
    "train_language_model": "agree with their subject",
    "train_ctc_reader": "read without a mistake",
    "train_ssd": "Held-out precision",
    "fine_tune": "The early layers are unchanged",
}
LONG_EXAMPLES = ("check_gradients", "composed_operators", "fine_tune", "train_ssd")


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * (path.stem in LONG_EXAMPLES))
        for path in sorted((ROOT / "examples").glob("*.py"))
    ],
)
def test_example(path, tmp_path):
    if path.stem == "fine_tune":
        python(path.with_stem("train_lenet"), cwd=tmp_path)
    output = python(path, cwd=tmp_path).stdout
    assert EXAMPLES[path.stem] in output
    assert all(float(score) >= 95 for score in re.findall(r"([\d.]+)%", output))
