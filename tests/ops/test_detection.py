"""What the values in recorded/areas cannot show, because MXNet's CPU build lacks it or errs."""

import numpy as np
import pytest
from support import array, bind, train_step
from support.rows import boxes, sampling
from support.sampling import sampling_network

import minigraph as mx

S, nd, contrib = mx.sym, mx.nd, mx.nd.contrib
FULL_ROWS = boxes.FULL_ROWS | sampling.FULL_ROWS


@pytest.fixture(autouse=True)
def compile_nothing(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")


def modulated_convolution(data, offset, mask, weight, bias):
    """For 3x3 kernels, a padding of 1, and one image and group."""
    _, _, height, width = data.shape
    offset, result = offset.reshape(9, 2, height, width), np.zeros((len(bias), height, width))
    for tap, y, x in np.ndindex(9, height, width):
        place = offset[tap, :, y, x] + (y + tap // 3 - 1, x + tap % 3 - 1)
        down, across = (
            (1 - abs(np.arange(n) - at)).clip(0)
            for n, at in zip((height, width), place, strict=True)
        )
        read = down @ data[0] @ across * mask[0, tap, y, x]
        result[:, y, x] += weight[:, :, tap // 3, tap % 3] @ read
    return result + bias[:, None, None]


def test_modulated_gradients_are_those_of_a_plain_reference(backend):
    shapes = [(1, 2, 3, 4), (1, 18, 3, 4), (1, 9, 3, 4), (2, 2, 3, 3), (2,)]
    values = {f"x{n}": np.random.randn(*shape) for n, shape in enumerate(shapes)}
    net = S.contrib.ModulatedDeformableConvolution(
        *map(S.var, values), kernel=(3, 3), pad=(1, 1), num_filter=2
    )
    output, *gradients = train_step(bind(net, values))
    np.testing.assert_allclose(output[0], modulated_convolution(*values.values()), atol=1e-12)
    head = np.random.RandomState(1).standard_normal(output.shape)
    for name, gradient in zip(values, gradients, strict=True):
        step = np.random.randn(*gradient.shape) * 1e-7
        ends = [
            modulated_convolution(*{**values, name: values[name] + x}.values())
            for x in (step, -step)
        ]
        assert (gradient * step).sum() == pytest.approx(
            (head * (ends[0] - ends[1])).sum() / 2, 1e-6, 0
        )


@pytest.mark.parametrize("rank", [1, 3])
def test_columns_of_any_rank_give_a_convolution_and_its_transpose(rank):
    window = {"kernel": (3, 2, 1), "stride": (2, 1, 3), "dilate": (1, 2, 1), "pad": (2, 0, 1)}
    window = {name: sizes[:rank] for name, sizes in window.items()}
    data = nd.random.normal(shape=(2, 3, 5, 4, 3)[: rank + 2])
    weight = nd.random.normal(shape=(4, 3, *window["kernel"]))
    columns = nd.im2col(data, **window)
    wanted = nd.Convolution(data, weight, num_filter=4, no_bias=True, **window).asnumpy()
    found = weight.asnumpy().reshape(4, -1) @ columns.asnumpy()
    np.testing.assert_allclose(found.reshape(wanted.shape), wanted, atol=1e-5)
    other = nd.random.normal(shape=columns.shape)
    back = nd.col2im(other, data.shape[2:], **window)
    assert (back * data).sum().asscalar() == pytest.approx((other * columns).sum().asscalar(), 1e-4)


@pytest.mark.parametrize("aligned", [False, True])
def test_a_bin_of_any_size_gets_one_sample_for_each_pixel(aligned):
    data = nd.random.normal(shape=(1, 2, 9, 9))
    for count in 1, 2, 3, 7, 30:
        start = np.random.uniform(-12, 9, (200, 2))
        sizes = count - np.random.choice([0.001, 0.3, 0.7, 0.999], (200, 2))
        rois = array(np.column_stack([np.zeros(200), start, start + 2 * sizes]))
        found, wanted = (
            contrib.ROIAlign(data, rois, (2, 2), 1, ratio, aligned=aligned).asnumpy()
            for ratio in (-1, count)
        )
        np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize("wild", [False, True])
def test_the_native_kernels_agree_with_numpy_wherever_the_places_are(wild, monkeypatch):
    net, values = sampling_network(wild)
    wanted = train_step(bind(net, values))
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    for found, each in zip(train_step(bind(net, values)), wanted, strict=True):
        np.testing.assert_allclose(found, each, atol=1e-4)


def test_a_place_that_is_nan_gives_nan_and_one_far_away_gives_zero():
    grid = array([[[[np.nan, np.inf, -1e30, 0]], [[0, 0, 0, 0]]]])
    found = nd.BilinearSampler(nd.ones((1, 1, 2, 2)), grid).asnumpy()
    np.testing.assert_array_equal(found.ravel(), [np.nan, 0, 0, 1])


POOLINGS = {
    "ROIPooling": {"pooled_size": (2, 2)},
    "_contrib_ROIAlign": {"pooled_size": (2, 2)},
    "_contrib_PSROIPooling": {"pooled_size": 2, "output_dim": 4, "group_size": 1},
    "_contrib_DeformablePSROIPooling": {
        **{"pooled_size": 2, "output_dim": 4, "group_size": 1, "no_trans": True}
    },
}


@pytest.mark.parametrize("name", POOLINGS)
def test_regions_of_no_image_and_no_regions_give_nothing(name):
    data = nd.ones((2, 4, 5, 5))
    data.attach_grad()
    for rois in array([[image, 0, 0, 3, 3] for image in (-1, 2, 1e20)]), nd.zeros((0, 5)):
        with mx.autograd.record():
            pooled = getattr(nd, name)(data, rois, spatial_scale=1, **POOLINGS[name])
        data.grad[:] = 1
        pooled.backward()
        assert pooled.shape == (len(rois), 4, 2, 2)
        assert not pooled.asnumpy().any() and not data.grad.asnumpy().any()


def test_an_image_may_have_no_boxes():
    anchors, none = contrib.MultiBoxPrior(nd.ones((1, 1, 1, 3))), nd.zeros((1, 0, 4))
    assert contrib.box_iou(none, anchors).shape == (1, 0, 1, 3)
    assert contrib.box_decode(none, none).shape == (1, 0, 4)
    for shape in (3, 0), (0, 3), (0, 2, 3):
        rows, columns = contrib.bipartite_matching(nd.zeros(shape), threshold=0)
        np.testing.assert_array_equal(rows.asnumpy(), np.full(shape[:-1], -1.0, "f4"), strict=True)
        assert columns.shape == shape[:-2] + shape[-1:] and (columns.asnumpy() == -1).all()
    targets = contrib.MultiBoxTarget(anchors, nd.zeros((1, 0, 5)), nd.ones((1, 2, 3)))
    assert [x.asnumpy().tolist() for x in targets] == [[[0] * 12], [[0] * 12], [[-1] * 3]]
    found = contrib.MultiBoxDetection(nd.zeros((0, 2, 3)), nd.zeros((0, 12)), anchors)
    assert found.shape == (0, 3, 6)
    samples, four = nd.zeros((1, 3)), nd.ones(4)
    for each in contrib.box_encode(samples, samples, anchors, none, four, four):
        assert each.asnumpy().tolist() == [[[0] * 4] * 3]


@pytest.mark.parametrize("topk", [-1, 1, 3])
def test_matching_takes_the_best_free_pairs_and_no_more_than_topk(topk):
    for scores in np.random.randint(0, 4, (30, 5, 6)):
        rows, columns = np.full(5, -1), np.full(6, -1)
        for row, column in sorted(np.ndindex(5, 6), key=lambda at: -scores[at]):
            if (
                scores[row, column]
                and rows[row] == columns[column] == -1
                and (rows >= 0).sum() != topk
            ):
                rows[row], columns[column] = column, row
        found = contrib.bipartite_matching(array(scores), threshold=0.5, topk=topk)
        np.testing.assert_equal([x.asnumpy() for x in found], [rows, columns])


def test_any_class_can_be_the_background():
    scores, offsets = np.random.rand(1, 4, 12), nd.random.normal(shape=(1, 48))
    anchors = contrib.MultiBoxPrior(nd.ones((1, 1, 3, 4)), sizes=(0.5,))
    found = contrib.MultiBoxDetection(array(scores), offsets, anchors, background_id=2)
    wanted = contrib.MultiBoxDetection(array(scores[:, [2, 0, 1, 3]]), offsets, anchors)
    np.testing.assert_array_equal(found.asnumpy(), wanted.asnumpy())


def test_mining_takes_at_least_the_minimum_and_at_most_what_there_is():
    anchors = contrib.MultiBoxPrior(nd.ones((1, 1, 1, 6)), sizes=(1,))
    label = array([[[1, 0, 0, 1 / 6, 1]], [[-1] * 5]])
    logits = array([[[0, 5, 4, 1, 3, 2], [0] * 6]] * 2)

    def classes(**settings):
        return contrib.MultiBoxTarget(anchors, label, logits, **settings)[2].asnumpy().tolist()

    found = classes(negative_mining_ratio=1, minimum_negative_samples=2)
    assert found == [[2, -1, -1, 0, -1, 0], [0, -1, -1, 0, -1, -1]]
    assert classes(negative_mining_ratio=100) == [[2, 0, 0, 0, 0, 0], [-1] * 6]


def test_suppression_in_blocks_is_suppression_one_by_one():
    low = np.random.randint(0, 30, (400, 2))
    rows = np.column_stack(
        [np.random.randint(0, 2, 400), np.random.randint(1, 50, 400), low, low + 8]
    )
    kept = []
    for row in sorted(rows.tolist(), key=lambda row: -row[1]):
        shared = [
            (8 - abs(np.subtract(x, row)[2:4])).clip(0).prod() for x in kept if x[0] == row[0]
        ]
        kept += [row] * all(each / (128 - each) <= 0.5 for each in shared)
    found = contrib.box_nms(array(rows), id_index=0).asnumpy().tolist()
    assert found == kept + [[-1] * 6] * (400 - len(kept))


def test_a_deformable_layer_keeps_no_columns_for_backward():
    def arena(depth):
        net = S.var("data")
        for _ in range(depth):
            offset = S.Convolution(net, kernel=(1, 1), num_filter=18)
            net = S.contrib.DeformableConvolution(
                net, offset, kernel=(3, 3), pad=(1, 1), num_filter=256
            )
        return net.simple_bind(
            mx.cpu(), data=(1, 256, 32, 32)
        )._execution.main.program.allocation.arena_size

    columns = 9 * 256 * 32 * 32 * 4
    assert (arena(4) - arena(2)) / 2 < columns / 2


def zeros(*shapes):
    return [nd.zeros(shape) for shape in shapes]


MISTAKES = {
    r"rois has shape \(3, 4\), but must be \(regions, 5\)": lambda: nd.ROIPooling(
        *zeros((1, 1, 4, 4), (3, 4)), (2, 2), 1
    ),
    r"must be \(batch, 18, height, width\)": lambda: contrib.PSROIPooling(
        *zeros((1, 9, 4, 4), (3, 5)), 1, 2, 3
    ),
    "one image, not 2.*MultiProposal": lambda: contrib.Proposal(
        *zeros((2, 24, 2, 2), (2, 48, 2, 2), (2, 3))
    ),
    r"offset.*must have \(1, 18, 2, 2\)": lambda: contrib.DeformableConvolution(
        *zeros((1, 1, 4, 4), (1, 18, 4, 4), (1, 1, 3, 3), (1,)), kernel=(3, 3), num_filter=1
    ),
    "a class and four corners": lambda: contrib.MultiBoxTarget(
        *zeros((1, 2, 4), (1, 3, 4), (1, 2, 2))
    ),
    "target_shape must be": lambda: nd.GridGenerator(nd.zeros((1, 6)), "affine"),
    "larger pad_size": lambda: nd.Correlation(*zeros((1, 1, 4, 4), (1, 1, 4, 4)), 1, 2),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(mx.MXNetError, match=message):
        MISTAKES[message]()


@pytest.mark.slow
@pytest.mark.parametrize("name", FULL_ROWS)
def test_every_type(name):
    for inputs, attrs in FULL_ROWS[name]:
        mx.test_utils.check_operator(name, *inputs, **attrs)
