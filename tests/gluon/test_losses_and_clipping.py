"""Where the losses and utilities go beyond what tests/recorded/areas/gluon_losses.py records."""

import numpy as np
import pytest

import minigraph as mx
from minigraph.gluon import contrib, loss, utils

nd = mx.nd


def test_cross_entropy_has_its_slope_at_a_score_of_zero():
    """A layer that starts at zero gives just that."""
    for block, labels in (loss.SigmoidBCELoss(), [1, 0]), (loss.LogisticLoss(), [1, -1]):
        scores = nd.zeros(2)
        scores.attach_grad()
        with mx.autograd.record():
            block(scores, nd.array(labels)).backward()
        assert scores.grad.asnumpy().tolist() == [-0.5, 0.5]


def test_stirlings_term_leaves_a_count_of_zero_alone():
    inputs = nd.array([0.5, -1]), nd.array([0, 1])
    assert loss.PoissonNLLLoss(compute_full=True)(*inputs) == loss.PoissonNLLLoss()(*inputs)


def test_sdml_heeds_its_weight():
    pair = nd.array([[0, 1], [1, 3]]), nd.array([[2, 1], [0, 0]])
    plain, tripled = (loss.SDMLLoss(weight=x)(*pair).asnumpy() for x in (1, 3))
    np.testing.assert_allclose(tripled, 3 * plain, 1e-6)


def test_a_hybridized_loss_takes_none_between_its_inputs():
    block, inputs = loss.SigmoidBCELoss(), (nd.zeros((1, 2)), nd.array([[1, 0]]))
    block.hybridize()
    found = block(*inputs, None, nd.array([[3]]))
    np.testing.assert_allclose(found.asnumpy(), [2 * np.log(2)], 1e-6)


def test_clipping_takes_sparse_arrays_and_large_halves():
    rows = nd.array([[0, 0], [0, 3e4]]).tostype("row_sparse")
    arrays = [rows, nd.array([4e4], mx.cpu(1), "float16"), nd.sparse.zeros("row_sparse", (2, 2))]
    assert utils.clip_global_norm(arrays, 5 / 1024) == 5e4
    np.testing.assert_allclose(rows.data.asnumpy(), [[0, 3 / 1024]], 1e-6)
    assert arrays[1].asscalar() == 4 / 1024 and rows.indices.asnumpy().tolist() == [1]


def test_clipping_warns_of_nan():
    with pytest.warns(UserWarning, match="NaN or infinite"):
        assert np.isnan(utils.clip_global_norm([nd.array([np.nan, 1])], 1))


def test_slices_carry_their_gradients():
    x = nd.ones((1, 4))
    x.attach_grad()
    with mx.autograd.record():
        left, right = utils.split_and_load(x, [mx.cpu(0), mx.cpu(1)], batch_axis=-1)
        mx.autograd.backward([left * 2, right * 3])
    assert x.grad.asnumpy().tolist() == [[2, 2, 3, 3]]
    with pytest.raises(ValueError, match="even_split=False"):
        utils.split_data(x, 3, 1)


def test_sync_batch_norm_says_that_each_context_is_on_its_own():
    with pytest.warns(UserWarning, match="does not synchronise"):
        layer = contrib.nn.SyncBatchNorm(num_devices=2)
    contexts = [mx.cpu(0), mx.cpu(1)]
    layer.initialize(ctx=contexts)
    with mx.autograd.record():
        shares = utils.split_and_load([[0], [2], [10], [30]], contexts)
        found = [layer(share).asnumpy().ravel() for share in shares]
    np.testing.assert_allclose(found, [[-1, 1], [-1, 1]], 1e-4)
