"""Recurrent networks and detectors."""

import runpy

import numpy as np
import pytest
from support import ROOT, python
from support.exported import assert_matches, check_export, noise, onnx, open_session

import minigraph as mx

S = mx.sym
X, LENGTHS = S.var("data"), S.var("lengths")


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")
    return tmp_path / "model.onnx"


def sequences(steps, *lengths):
    return {"data": (steps, len(lengths), 3), "lengths": np.array(lengths, "float32")}


@pytest.mark.parametrize(
    "attrs",
    [
        *({"mode": mode} for mode in ("rnn_relu", "rnn_tanh", "gru", "lstm")),
        {"mode": "lstm", "projection_size": 2},
        {"mode": "lstm", "lstm_state_clip_min": -0.1, "lstm_state_clip_max": 0.2},
    ],
    ids=lambda attrs: "-".join(map(str, attrs.values())),
)
def test_layers_in_both_directions_with_lengths(attrs, path):
    states = [S.ones((4, 0, attrs.get("projection_size", 4))), S.ones((4, 0, 4)) / 2]
    net = S.RNN(
        *(X, S.var("parameters"), *states[: 1 + (attrs["mode"] == "lstm")]),
        **{"state_size": 4, "num_layers": 2, "bidirectional": True, "state_outputs": True, **attrs},
        use_sequence_length=True,
        sequence_length=LENGTHS,
        name="rnn",
    )
    steps = 3 if len(attrs) > 1 else 5  # ONNX's own node takes any number
    session = check_export(path, net, sequences(3, 2), sequences(steps, 3, 0, 1, 9))
    assert [end.name for end in session.get_outputs()] == ["rnn", "rnn1", "rnn2"][: len(net)]


def test_a_fused_cell_is_one_node_with_constant_weights(path):
    net, _ = mx.rnn.FusedRNNCell(4, mode="gru").unroll(3, X, merge_outputs=True)
    check_export(path, net, (1, 3, 2), (4, 5, 2))
    graph = onnx.load(path).graph
    (gru,) = (node for node in graph.node if node.op_type == "GRU")
    assert set(gru.input[1:4]) <= {weight.name for weight in graph.initializer}


def test_unrolled_cells_start_from_zeros_of_any_batch(path):
    cell = mx.rnn.BidirectionalCell(mx.rnn.LSTMCell(3, "l_"), mx.rnn.GRUCell(3, "r_"))
    check_export(path, cell.unroll(3, X, merge_outputs=True)[0], (1, 3, 2), (4, 3, 2))


@pytest.mark.parametrize("axis", [0, 1])
def test_sequences_of_any_lengths(axis, path):
    data = S.swapaxes(X, 0, axis)
    operators = S.SequenceMask, S.SequenceLast, S.SequenceReverse
    outputs = [each(data, LENGTHS, use_sequence_length=True, axis=axis) for each in operators]
    outputs += [each(data, axis=axis) for each in operators]
    check_export(path, S.Group(outputs), sequences(3, 2), sequences(5, 5, 0, 1, 9))


def test_attention_over_any_number_of_words(path):
    scores = S.contrib.interleaved_matmul_selfatt_qk(X, heads=2)
    places = S.contrib.arange_like(X, axis=0).reshape((1, 1, -1))
    weights = S.softmax(S.broadcast_sub(scores, places))
    net = S.contrib.interleaved_matmul_selfatt_valatt(X, weights, heads=2)
    check_export(path, S.LayerNorm(net), (3, 1, 12), (5, 2, 12), (1, 3, 12))


def boxes(batch, count):
    """Rows of (class, score, corners), with many ties, and some that are inside out."""
    random = np.random.RandomState(count)
    low, sizes = random.rand(batch, count, 2), random.uniform(-0.1, 0.9, (batch, count, 2))
    marks = random.randint(-1, 3, (batch, count, 1)), random.randint(-1, 6, (batch, count, 1)) / 5
    return np.concatenate([*marks, low, low + sizes], 2).astype("float32")


def test_suppression_keeps_the_same_boxes_in_the_same_order(path):
    settings = [
        {},
        {"id_index": 0, "topk": 25},
        {"id_index": 0, "background_id": 0, "force_suppress": True, "out_format": "center"},
        {"in_format": "center", "overlap_thresh": 0.1, "valid_thresh": -1},
        {"overlap_thresh": 1.5},
        {"valid_thresh": 9, "id_index": 0},
    ]
    net = S.Group([S.contrib.box_nms(X, **{"overlap_thresh": 0.2, **each}) for each in settings])
    check_export(path, net, boxes(1, 7), boxes(3, 60))


def test_an_ssd_head_at_any_image_size(path):
    priors = [
        S.contrib.MultiBoxPrior(X, sizes=(0.3, 0.6), ratios=(1, 2)),
        S.contrib.MultiBoxPrior(
            X, sizes=(0.5,) * 3, steps=(0.2, 0.1), offsets=(0.25, 1), clip=True
        ),
    ]
    rows = S.reshape(S.transpose(X, axes=(0, 2, 3, 1)), shape=(0, -1, 7))
    scores = S.swapaxes(S.round(S.slice_axis(rows, axis=2, begin=0, end=3) * 3) / 6, 1, 2)
    offsets = S.flatten(S.slice_axis(rows, axis=2, begin=3, end=7))
    settings = [
        {"nms_threshold": 0.3},
        {"nms_topk": 10, "threshold": 0.5, "force_suppress": True, "clip": False},
        {"nms_threshold": -1, "background_id": 1},
    ]
    found = [S.contrib.MultiBoxDetection(scores, offsets, priors[0], **each) for each in settings]
    check_export(path, S.Group([*priors, *found]), (1, 21, 1, 2), (3, 21, 5, 4))


@pytest.mark.parametrize("iou_loss", [False, True])
def test_a_faster_rcnn_head_at_any_image_size(iou_loss, path):
    scores, deltas = (S.slice_axis(X, axis=1, begin=a, end=b) for a, b in ((0, 4), (4, 12)))
    rois, ranks = S.contrib.MultiProposal(
        *(scores, deltas / 2, S.var("info")),
        **{"scales": (2,), "ratios": (0.5, 2), "feature_stride": 4, "rpn_min_size": 5},
        **{"rpn_pre_nms_top_n": 30, "rpn_post_nms_top_n": 20, "threshold": 0.4},
        output_score=True,
        iou_loss=iou_loss,
    )
    bins = {"pooled_size": (2, 3), "spatial_scale": 0.25}
    pooled = [S.contrib.ROIAlign(X, rois, position_sensitive=each, **bins) for each in (0, 1)]
    cases = [
        {"data": (1, 12, 2, 3), "info": np.array([[8, 12, 1]], "float32")},
        {"data": (2, 12, 6, 5), "info": np.array([[24, 20, 1], [17, 18, 0.5]], "float32")},
    ]
    check_export(path, S.Group([rois, ranks, S.ROIPooling(X, rois, **bins), *pooled]), *cases)


def words(count):
    return np.random.randint(1, 24, (count, 13)).astype("float32")


def images(count):
    return runpy.run_path(str(ROOT / "examples/train_ssd.py"))["draw"](count)[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "example, symbol, params, draw",
    [
        ("language_model", "language-13", "language-0010", words),
        ("ctc_reader", "reader", "reader-0007", lambda count: noise((count, 5, 24), 0, 0, 1)),
        ("ssd", "ssd", "ssd-0008", images),
    ],
)
def test_a_trained_example_matches_at_two_batch_sizes(example, symbol, params, draw, tmp_path):
    python(ROOT / f"examples/train_{example}.py", cwd=tmp_path)
    np.save(tmp_path / "x.npy", draw(2))
    command = f"export {symbol} --params {params}.params --input data=x.npy --free data=0"
    printed = python("-m", "minigraph", *command.split(), cwd=tmp_path).stdout
    assert printed.count("largest difference") == 2 and "more than rounding" not in printed
    net = mx.sym.load(tmp_path / f"{symbol}-symbol.json")
    weights = {key[4:]: x for key, x in mx.nd.load(tmp_path / f"{params}.params").items()}
    session = open_session(tmp_path / f"{symbol}.onnx")
    for count in 1, 7:
        inputs = {"data": draw(count), "softmax_label": np.zeros((count, 13), "float32")}
        assert_matches(session, net, weights, inputs)
