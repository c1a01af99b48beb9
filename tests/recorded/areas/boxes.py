"""Anchors, targets, detections and proposals. Coarse values make ties."""

import numpy as np
from recorded.operators import scenarios


def _corners(d, *shape, grid=None):
    """Some reach outside the unit square."""
    low, size = d.random.uniform(-0.2, 0.8, (*shape, 2)), d.random.uniform(0.15, 0.6, (*shape, 2))
    corners = np.concatenate([low, low + size], -1)
    return np.round(corners * grid) / grid if grid else corners


def _coarse(d, shape, steps):
    return d.given(d.random.randint(0, steps + 1, shape) / steps)


def _prior(S, d):
    return S.contrib.MultiBoxPrior(
        d.var((2, 1, *d.shape(2, 1, 5))),
        sizes=d.random.uniform(0.1, 0.9, d.int(1, 3)).round(3).tolist(),
        ratios=d.random.uniform(0.3, 3, d.int(1, 3)).round(3).tolist(),
        clip=d.pick(False, True),
        **d.pick({}, {"steps": (0.2, 0.3)}, {"offsets": (0.1, 1)}),
    )


def _anchors(S, d, height, width):
    pixels = d.var((1, 1, height, width))
    return S.contrib.MultiBoxPrior(pixels, sizes=(0.25, 0.5), ratios=(1, 2, 0.5))


def _target(S, d):
    """The images have five boxes, two boxes, none, a box twice, and a box that no anchor meets."""
    width, grid = d.pick(5, 6), d.pick(None, 8)
    label = np.zeros((5, 5, width))
    label[..., 0], label[..., 1:5] = d.random.randint(0, 3, (5, 5)), _corners(d, 5, 5, grid=grid)
    label[1, 2] = label[2] = label[3:, 3:] = -1  # rows after the first padding do not count
    label[3, 1, 1:], label[4, 0, 1:5] = label[3, 0, 1:], (3, 3, 4, 4)
    return S.contrib.MultiBoxTarget(
        _anchors(S, d, 4, 8),
        d.given(label),
        _coarse(d, (5, 4, 128), d.pick(1, 1000)),
        overlap_threshold=d.pick(0.5, 0.35, 0.25, 0),
        ignore_label=d.pick(-1, -3),
        negative_mining_ratio=d.pick(-1, 1.5, 1),
        negative_mining_thresh=d.pick(0.5, 0.3),
        variances=d.pick((0.1, 0.1, 0.2, 0.2), (1, 2, 3, 4)),
    )


def _detection(**attrs):
    def recipe(S, d):
        """The last image has nothing over the threshold."""
        scores = d.random.randint(0, 9, (2, 3, 48)) / 8
        scores[1, 1:] = 0
        return S.contrib.MultiBoxDetection(
            d.given(scores), d.var((2, 192)) * d.pick(1, 0), _anchors(S, d, 3, 4), **attrs
        )

    return recipe


def _crowd(S, d):
    """More boxes of a class than are compared at once."""
    scores, offsets = d.var((1, 3, 400), 0, 1), d.var((1, 1600))
    rows = S.contrib.MultiBoxDetection(scores, offsets, _anchors(S, d, 10, 10), nms_threshold=0.4)
    return S.slice_axis(rows, axis=2, begin=0, end=2)


def _proposal(name, batch):
    def recipe(S, d):
        info = [(80, 112, 1), (70, 100, 1.5)][-batch:]
        return getattr(S.contrib, name)(
            d.var((batch, 12, 5, 7), 0, 1),
            d.var((batch, 24, 5, 7), -0.6, 0.6),
            d.given(info),
            rpn_pre_nms_top_n=d.pick(12, 60, 110),
            rpn_post_nms_top_n=d.pick(10, 30),
            threshold=d.pick(0.7, 0.3),
            rpn_min_size=d.pick(2, 6),
            scales=(1.5, 3),
            output_score=d.pick(False, True),
            iou_loss=d.pick(False, False, True),
        )

    return recipe


def _tied_proposal(S, d):
    """There are three scores. Some boxes are too small, or lie in the padding, and tie at -1."""
    return S.contrib.Proposal(
        _coarse(d, (1, 4, 7, 12), 2),
        d.var((1, 8, 7, 12), -1, 0.5),
        d.given([(50, 83, 1)]),
        rpn_pre_nms_top_n=-1,
        rpn_post_nms_top_n=d.pick(40, 170),
        rpn_min_size=d.pick(5, 7, 99),
        scales=(1,),
        ratios=(0.7, 2),
        feature_stride=8,
        output_score=True,
    )


def _iou(S, d):
    lhs, rhs = _corners(d, 2, 3, grid=d.pick(None, 4)), _corners(d, 5, grid=4)
    rhs[0], rhs[1], rhs[2] = lhs[0, 0], -1, rhs[2, ::-1] * (1, 1, -1, 1)
    return S.contrib.box_iou(d.given(lhs), d.given(rhs), format=d.pick("corner", "center"))


def _encode(S, d):
    refs = _corners(d, 2, 4)
    refs[:, 3] = -1
    samples = d.random.randint(-1, 2, (2, 7))
    matches = np.where(samples > 0, d.random.randint(0, 3, (2, 7)), 3)
    inputs = [d.given(x) for x in (samples, matches, _corners(d, 2, 7), refs)]
    return S.contrib.box_encode(*inputs, d.var((4,)), d.var((4,), 0.1, 1))


def _decode(S, d):
    return S.contrib.box_decode(
        d.var((2, 5, 4)),
        d.given(_corners(d, 1, 5)),
        *d.random.uniform(0.1, 1, 4).round(3).tolist(),
        clip=d.pick(-1, 0.3),
        format=d.pick("corner", "center"),
    )


def _matching(S, d):
    shape = d.pick((), (2,), (2, 2)) + d.shape(2, 1, 7)
    scores = _coarse(d, shape, 4) if d.pick(True, True, False) else d.var(shape, 0, 1)
    return S.contrib.bipartite_matching(
        scores, is_ascend=d.pick(False, True), threshold=d.pick(0.25, 0.5, 1)
    )


SCENARIOS = {
    **scenarios(
        {
            "MultiBoxDetection": _detection(),
            "MultiBoxDetection top": _detection(nms_topk=20, threshold=0.5, clip=False),
            "MultiBoxDetection forced": _detection(force_suppress=True, nms_threshold=0.2),
            "MultiBoxDetection unsorted": _detection(nms_threshold=-1, variances=(1, 0.5, 0.3, 0)),
            "MultiBoxDetection crowd": _crowd,
        },
        draws=2,
    ),
    **scenarios({"MultiBoxTarget": _target, "bipartite_matching": _matching}, draws=10),
    **scenarios(
        {
            "MultiBoxPrior": _prior,
            "Proposal": _proposal("Proposal", 1),
            "Proposal tied": _tied_proposal,
            "MultiProposal": _proposal("MultiProposal", 2),
            "box_iou": _iou,
            "box_encode": _encode,
            "box_decode": _decode,
        },
        draws=4,
    ),
}
