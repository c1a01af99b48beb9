import numpy as np

from support.rows import row

_RANDOM = np.random.RandomState(0)
_FLAT = {"differentiate": False}


def _corners(*shape):
    low = _RANDOM.randint(0, 40, (*shape, 2))
    return np.concatenate([low, low + _RANDOM.randint(12, 24, (*shape, 2))], -1) / 64


_LABEL = np.concatenate([[[[0], [1], [-1]], [[1], [-1], [-1]]], _corners(2, 3)], -1)
_RPN = {"scales": (1, 2), "ratios": (1,), "rpn_post_nms_top_n": 6, "rpn_min_size": 4, **_FLAT}


def _rpn_inputs(batch):
    scores = _RANDOM.permutation(batch * 24).reshape(batch, 4, 2, 3) / 64
    return scores, _RANDOM.uniform(-0.3, 0.3, (batch, 8, 2, 3)), np.array([[32.0, 48, 1]] * batch)


FULL_ROWS = {
    "_contrib_MultiBoxPrior": [row(sizes=(0.3, 0.6), ratios=(1, 2), clip=True)],
    "_contrib_MultiBoxTarget": [
        row(_corners(1, 12), _LABEL, _RANDOM.randn(2, 3, 12), negative_mining_ratio=2, **_FLAT)
    ],
    "_contrib_MultiBoxDetection": [
        row((2, 3, 12), _RANDOM.randn(2, 48), _corners(1, 12), nms_threshold=0.3, **_FLAT)
    ],
    "_contrib_Proposal": [row(*_rpn_inputs(1), **_RPN)],
    "_contrib_MultiProposal": [row(*_rpn_inputs(2), output_score=True, **_RPN)],
    "_contrib_box_iou": [row(_corners(2, 3), _corners(5), **_FLAT)],
    "_contrib_box_encode": [
        row(
            *(np.array([[1.0, 0, -1], [1, 1, 0]]), np.array([[1.0, 0, 0], [0, 1, 1]])),
            *(_corners(2, 3), _corners(2, 2), (4,), np.array([0.1, 0.1, 0.2, 0.2])),
            **_FLAT,
        )
    ],
    "_contrib_box_decode": [row((2, 5, 4), _corners(1, 5), std2=0.2, clip=2, **_FLAT)],
    "_contrib_bipartite_matching": [row(threshold=0.1, **_FLAT)],
}
# Each type compiles its own kernels. A slow test tries all three.
ROWS = {
    name: [row(*inputs, dtypes=["float32"], **attrs) for inputs, attrs in rows]
    for name, rows in FULL_ROWS.items()
}
