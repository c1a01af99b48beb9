"""The benchmarks measure the right things. Nothing here asserts a time."""

import math
import os
from pathlib import Path
from typing import Any

import cases
import memory
import numpy as np
import pytest
import run
from networks import NETWORKS, load_network
from peers import minigraph_peer
from peers.folding import fold_constants
from precision import relative_error
from support import ROOT, python

import minigraph as mx

S = mx.sym


@pytest.mark.parametrize(
    ("name", "parameters", "multiply_adds"),
    [
        ("lenet", 431_080, 2_293_000),
        ("vgg-16", 138_357_544, 15_470_264_320),
        ("resnet-18", 11_691_950, 1_826_918_400),
        ("resnet-50", 25_549_486, 4_089_184_256),
        ("mobilenet", 4_231_976, 568_740_352),
        ("inception-bn", 11_295_240, 1_987_204_096),
    ],
)
def test_a_network_has_its_known_size(name: str, parameters: int, multiply_adds: int) -> None:
    case = cases.network_case(name, 1, trains=False)
    net = NETWORKS[name]()
    arguments, outputs, _ = net.infer_shape(data=tuple(case.shapes["data"]))
    sizes = dict(zip(net.list_arguments(), map(math.prod, arguments), strict=True))
    assert sum(sizes.values()) - sizes["data"] - sizes["softmax_label"] == parameters
    assert outputs == [(1, 10 if name == "lenet" else 1000)]
    assert case.flops == 2 * multiply_adds


def test_a_network_is_the_same_whatever_was_built_before() -> None:
    assert load_network("lenet").tojson() == load_network("lenet").tojson()


def test_the_memory_benchmark_saves_networks_that_load(tmp_path: Path) -> None:
    memory.save_networks(tmp_path)
    for name in memory.NETWORKS:
        assert load_network(name, tmp_path).tojson() == load_network(name).tojson()


@pytest.mark.parametrize(
    ("arguments", "rows"),
    [
        ("", [24, 12]),
        ("--operators", [24]),
        ("--sequences", [4]),
        ("--networks", [12]),
        ("--ctx gpu", [60, 24]),
    ],
)
def test_the_flags_choose_the_tables(arguments: str, rows: list[int]) -> None:
    suites = run.choose_suites(run.parse_options(arguments.split()))
    assert [len({case.name for case in suite.cases}) for suite in suites] == rows


def test_networks_can_come_from_a_folder(tmp_path: Path) -> None:
    small = S.SoftmaxOutput(S.FullyConnected(S.Variable("data"), num_hidden=3))
    for name in NETWORKS:
        small.save(str(tmp_path / f"{name}-symbol.json"))
    (suite,) = run.choose_suites(run.parse_options(["--networks", str(tmp_path)]))
    assert {case.output_shape[1] for case in suite.cases} == {3}


def test_a_float16_case_runs_in_float16_and_moves_half_the_bytes() -> None:
    _, single = cases.activation_cases("relu", "relu", (2, 50))
    half = single._replace(dtype="float16")
    assert (single.bytes_moved(), half.bytes_moved()) == (5 * 400, 5 * 200)
    step, results = minigraph_peer.prepare(half, 1, gpu=False)
    step()
    _, gradient = results()
    assert gradient.dtype == "float16"
    np.testing.assert_array_equal(gradient, half.head() * (half.values()["data"] > 0))


@pytest.mark.parametrize(
    ("name", "trains", "left"),
    [("mobilenet", False, 0), ("mobilenet", True, 27), ("resnet-18", False, 10)],
)
def test_batch_norm_is_folded_only_where_it_can_be(name: str, trains: bool, left: int) -> None:
    layers, _ = fold_constants(cases.network_case(name, 1, trains))
    assert sum(layer.op == "BatchNorm" for layer in layers) == left


@pytest.mark.parametrize("plain", [False, True])
def test_folding_keeps_the_numbers(plain: bool) -> None:
    conv = S.Convolution(S.Variable("data"), num_filter=4, kernel=(3, 3), no_bias=plain)
    net = S.BatchNorm(conv, fix_gamma=plain, eps=0.1)
    arguments, (output,), states = net.infer_shape(data=(2, 3, 5, 5))
    names = net.list_arguments() + net.list_auxiliary_states()
    shapes = dict(zip(names, arguments + states, strict=True))
    case = cases.Case("", net.tojson(), shapes, output, [], is_network=True)
    step, results = minigraph_peer.prepare(case, 1, gpu=False)
    step()
    (layer,), values = fold_constants(case)
    folded = mx.nd.Convolution(*(mx.nd.array(values[x]) for x in layer.inputs), **layer.attrs)
    np.testing.assert_allclose(folded.asnumpy(), results()[0], atol=1e-5)


@pytest.mark.parametrize(
    ("fields", "passes", "fails"),
    [
        ({"is_network": True, "precision": "strict"}, 5e-4, 2e-3),
        ({"is_network": True, "precision": "fast"}, 2e-2, 4e-2),
        ({"dtype": "float32"}, 5e-6, 2e-5),
        ({"dtype": "float16"}, 5e-3, 2e-2),
    ],
)
def test_results_on_a_gpu_must_agree(fields: dict[str, Any], passes: float, fails: float) -> None:
    case = cases.Case("", "", {}, [], [], **fields)
    theirs = np.array([1, 0], case.dtype)
    for error, agrees in (passes, True), (fails, False), (np.nan, False):
        assert run.agree(case, np.array([1, error], case.dtype), theirs, gpu=True) == agrees


def test_training_in_bfloat16_may_have_twice_the_error_of_the_peer() -> None:
    strict, theirs = np.array([1.0, 0.0]), np.array([1.0, 0.1])
    for error, agrees in (0.19, True), (-0.21, False), (np.nan, False):
        assert run.rounds_as_well(np.array([1 + error, 0]), strict, theirs) == agrees


def test_a_case_sets_the_precision_before_it_binds(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("MINIGRAPH_PRECISION", "strict")
    monkeypatch.setattr(
        minigraph_peer, "prepare_symbolic", lambda *_: os.environ["MINIGRAPH_PRECISION"]
    )
    for precision in "fast", "strict":
        case = cases.Case("", "", {}, [], [], precision=precision)
        assert minigraph_peer.prepare(case, 1, gpu=True) == precision


def test_each_group_has_its_own_mean_beside_its_target() -> None:
    def row(group: str, precision: str = "", **times: float) -> tuple[cases.Case, dict[str, float]]:
        case = cases.Case("", "", {}, [], [], group=group, precision=precision)
        return case, {"minigraph": 1, **times}

    rows = [
        row("inference", "strict", torch=1),
        row("inference", "strict", torch=4),
        row("inference", "fast", torch=0.5),
        row("training", "fast", torch=3),
        row("training", "strict"),
        row("activations", copy=0.25),
        row("activations", copy=1),
        row("pooling", copy=0.8, torch=2),
    ]
    assert [*run.summarize(rows, gpu=True)] == [
        "Geometric mean 1.64, lowest 0.50",
        "- inference, strict: 2.00 times the fastest peer (target 1.30), lowest 1.00",
        "- inference, fast: 0.50 times the fastest peer (target 1.30), lowest 0.50",
        "- training, fast: 3.00 times the fastest peer (target 1.10), lowest 3.00",
        "- activations: 50.0% of a copy's speed (target 95.0%), lowest 25.0%",
        "- pooling: 80.0% of a copy's speed (target 85.0%), lowest 80.0%",
    ]


def test_the_benchmark_runs_without_its_peers(tmp_path: Path) -> None:
    absent = [f"--{name}={tmp_path / 'python'}" for name in run.PEERS]
    brief = ["--operators", "--only=500, both", "--rounds=1", "--seconds=0"]
    printed = python(str(ROOT / "benchmarks/run.py"), *absent, *brief).stdout
    assert "Skipping torch: there is no Python at" in printed
    assert "| relu 3x500x500, both |" in printed


def test_the_error_of_rounding_is_that_of_the_worst_output() -> None:
    wanted = [np.array([300.0, 400.0]), np.array([3.0, 4.0])]
    found = [np.array([301.0, 400.0]), np.array([3.0, 4.5])]
    assert relative_error(found, wanted) == pytest.approx(0.1)
