"""Indexing by coordinates, summaries, attention, random draws and linear algebra."""

import numpy as np

from support.rows import row

RANDOM = np.random.RandomState(0)
NO_INPUT = {"differentiate": False, "special_values": False}
ONLY_FORWARD = {"differentiate": False}
FINITE = {"special_values": False}
PLACES = np.array([[0, 2, -1, 0], [1, 3, 3, 1]], "int32")
LABELS = np.array([2, 0, 1], "int32")
SQUARE = RANDOM.uniform(-1, 1, (2, 3, 3)) + 3 * np.eye(3)
POSITIVE_DEFINITE = SQUARE @ SQUARE.swapaxes(1, 2)
FRACTIONS = RANDOM.uniform(0.2, 0.8, (3, 4))
SETTINGS = {
    "exponential": {"lam": 2},
    "gamma": {"alpha": 0.5, "beta": 2},
    "poisson": {"lam": 3},
    "negative_binomial": {"k": 2, "p": 0.5},
    "generalized_negative_binomial": {"mu": 2, "alpha": 0.5},
    "uniform": {"low": -1, "high": 2},
    "normal": {"loc": 1, "scale": 2},
}

ROWS = {
    "gather_nd": [row((3, 4, 2), PLACES)],
    "scatter_nd": [row((4, 2), PLACES, shape=(3, 4, 2))],
    "batch_take": [row((3, 4), LABELS)],
    "fill_element_0index": [row((3, 4), (3,), LABELS)],
    "_contrib_index_copy": [row((4, 2), LABELS, (3, 2))],
    "_ravel_multi_index": [row(abs(PLACES), shape=(3, 4), **NO_INPUT)],
    "_unravel_index": [row(abs(PLACES), shape=(2, 2), **NO_INPUT)],
    "diag": [row(k=-1, axis1=3, axis2=1), row((3,), k=2)],
    "_split_v2": [row(indices=(0, 1, 3), axis=-1)],
    "_eye": [row(N=3, M=4, k=1, **NO_INPUT)],
    "_linspace": [row(start=-1, stop=2, num=5, **NO_INPUT)],
    "_histogram": [row(FRACTIONS, bin_cnt=4, range=(0, 1), **ONLY_FORWARD)],
    "GroupNorm": [row((2, 4, 5), num_groups=2, output_mean_var=True)],
    "_contrib_BatchNormWithReLU": [row(dtypes=["float32", "float64"], fix_gamma=False)],
    "moments": [row(axes=(0, 2))],
    "cumsum": [row(axis=1), row((2, 3))],
    "softmax_cross_entropy": [row((3, 4), LABELS)],
    "SVMOutput": [row((3, 4), LABELS)],
    "IdentityAttachKLSparseReg": [row(FRACTIONS, FRACTIONS[0], **ONLY_FORWARD)],
    "_contrib_gradientmultiplier": [row(scalar=-2, **ONLY_FORWARD)],
    **{f"_contrib_{name}_ste": [row(**ONLY_FORWARD)] for name in ("round", "sign")},
    **{
        name: [row((2, 3), (4,), num_arrays=2, **ONLY_FORWARD)]
        for name in ("multi_all_finite", "multi_sum_sq")
    },
    "_contrib_allclose": [row((2, 3), (2, 3), atol=9)],
    "khatri_rao": [row((2, 3), (4, 3))],
    "_contrib_interleaved_matmul_selfatt_qk": [row((3, 2, 12), heads=2)],
    "_contrib_interleaved_matmul_selfatt_valatt": [row((3, 2, 12), (4, 3, 3), heads=2)],
    "_contrib_interleaved_matmul_encdec_qk": [row((5, 2, 4), (3, 2, 8), heads=2)],
    "_contrib_interleaved_matmul_encdec_valatt": [row((3, 2, 8), (4, 5, 3), heads=2)],
    **{f"_random_{law}": [row(shape=(2, 3), **x, **NO_INPUT)] for law, x in SETTINGS.items()},
    **{f"_random_{law}_like": [row((2, 3), **x)] for law, x in SETTINGS.items()},
    **{
        f"_sample_{law}": [row(*[FRACTIONS] * len(x), shape=2, **ONLY_FORWARD)]
        for law, x in SETTINGS.items()
    },
    "_sample_multinomial": [row(FRACTIONS, shape=5, get_prob=True, **FINITE)],
    "_linalg_gemm": [row((2, 3, 4), (2, 4, 5), (2, 3, 5), alpha=2, beta=0.5)],
    "_linalg_gemm2": [row((4, 2, 3), (5, 2, 4), transpose_a=True, transpose_b=True, axis=0)],
    # Their gradients are for symmetric changes, which test_linalg.py checks.
    **{f"_linalg_{name}": [row(POSITIVE_DEFINITE, **NO_INPUT)] for name in ("potrf", "syevd")},
    **{
        f"_linalg_{name}": [row(SQUARE, **FINITE)]
        for name in ("potri", "inverse", "det", "slogdet", "sumlogdiag")
    },
    "_linalg_gelqf": [row(SQUARE[:, :2], **FINITE)],
    "_linalg_trmm": [row(SQUARE, (2, 4, 3), rightside=True, lower=False, alpha=2)],
    "_linalg_trsm": [row(SQUARE, (2, 3, 4), transpose=True, alpha=2, **FINITE)],
    "_linalg_extracttrian": [row((2, 4, 4), offset=1)],
    "_linalg_maketrian": [row((2, 6), offset=-1)],
}
