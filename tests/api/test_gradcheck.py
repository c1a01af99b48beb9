"""The gradcheck command, and --import."""

import pytest
from networks import load_network
from support import python

import minigraph as mx
from minigraph.cli import main
from minigraph.extend import Elementwise, expr, register
from minigraph.passes import gradient

S = mx.sym


@register("slightly_off")
class SlightlyOff(Elementwise):
    def scalar(self, x):
        return expr.tanh(x)

    def derivative(self, grad, x, y):
        return grad * expr.where(x > 1, 1.001, 1) * (1 - y * y)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")


def network(activation):
    net = S.Convolution(S.Variable("data"), kernel=(3, 3), num_filter=4, name="conv")
    net = S.Pooling(S.relu(S.BatchNorm(net, fix_gamma=False)), kernel=(2, 2))
    net = activation(S.FullyConnected(S.Dropout(net), num_hidden=16), name="middle")
    return S.FullyConnected(net * net + net, num_hidden=3)


def gradcheck(net, *flags, shape="2,3,6,6"):
    net.save("net.json")
    return main(["gradcheck", "net.json", "--shape", f"data={shape}", *flags])


@pytest.mark.parametrize("flags", [(), ("--seed", "3"), ("--samples", "2")])
def test_a_right_network_passes_and_shows_progress(flags, capsys):
    assert gradcheck(S.SoftmaxOutput(network(S.tanh), name="softmax"), *flags) == 0
    output, progress = capsys.readouterr()
    assert output == "The gradients of 9 arguments agree with finite differences.\n"
    assert "each of 10 nodes" in progress and "the whole network" in progress


def test_a_mismatch_names_the_node_and_the_element(capsys):
    assert gradcheck(network(S.slightly_off)) == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert "node 'middle' (slightly_off), the gradient of data" in message
    assert float(message.partition("where it is ")[2].partition(":")[0]) > 1


def test_a_fault_between_the_nodes_is_caught(capsys, monkeypatch):
    """Here the engine forgets to add up the gradients of a value that has two readers."""
    add = gradient._Sums._add_now

    def overwrite(self, entry, share, origins):
        if not entry.owner.node.is_variable and entry.name == "middle_output":
            self._totals.pop(entry, None)
        add(self, entry, share, origins)

    monkeypatch.setattr(gradient._Sums, "_add_now", overwrite)
    assert gradcheck(network(S.tanh)) == 1
    assert "each node is right alone, but in the whole network" in capsys.readouterr().err


def test_what_blocks_a_gradient_is_held_constant():
    net = network(S.tanh)
    assert gradcheck(S.Group([net * S.BlockGrad(net), S.BlockGrad(net), S.MakeLoss(net)])) == 0


def test_values_that_are_not_finite_do_not_pass(capsys):
    assert gradcheck(network(S.log)) == 1
    assert "could not judge 'middle'" in capsys.readouterr().err


@pytest.mark.slow
def test_resnet_50(capsys, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    assert gradcheck(load_network("resnet-50"), shape="2,3,32,32") == 0
    assert "arguments agree" in capsys.readouterr().out


OPERATORS = """
import mxnet as mx
from neighbour import FACTOR
from minigraph.extend import Composed, register

@register("users_own")
class UsersOwn(Composed):
    "It doubles."
    factor: float = FACTOR

    def define(self, data):
        return mx.sym.tanh(data) * self.factor
"""


def command(*words, check=True):
    return python(
        "-c", "import sys, minigraph.cli as c; sys.exit(c.main())", *words, cwd=None, check=check
    )


def test_a_command_imports_a_file_or_a_module(tmp_path):
    (tmp_path / "my code").mkdir()
    (tmp_path / "my code/mine.py").write_text(OPERATORS)
    (tmp_path / "my code/neighbour.py").write_text("FACTOR = 2.0")
    text = S.relu(S.Variable("data")).tojson().replace('"relu"', '"users_own"')
    (tmp_path / "net.json").write_text(text)
    twice = ["--import", "my code/mine.py"] * 2
    assert "agree" in command("gradcheck", "net.json", "--shape", "data=2,3", *twice).stdout
    (tmp_path / "neighbour.py").write_text("FACTOR = 3.0")
    (tmp_path / "module.py").write_text(OPERATORS)
    assert "default 3.0" in command("ops", "users_own", "--import", "module").stdout


@pytest.mark.parametrize(
    "name", ["run", "plot", "view", "summary", "plan", "gradcheck", "ops", "info"]
)
def test_every_command_takes_it(name, capsys):
    with pytest.raises(SystemExit):
        main([name, "--help"])
    assert "--import MODULE_OR_FILE" in capsys.readouterr().out


@pytest.mark.parametrize(
    "source, message",
    [
        ("absent.py", "there is no file 'absent.py'"),
        ("absent", "No module named 'absent'"),
        ("broken.py", "ZeroDivisionError: division by zero (line 2 of"),
    ],
)
def test_a_failed_import_gets_one_line(source, message, tmp_path):
    (tmp_path / "broken.py").write_text("\n1 / 0")
    result = command("info", "--import", source, check=False)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and message in line
