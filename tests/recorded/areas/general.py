"""Indexing by coordinates, summaries, special functions, attention and some rarer layers."""

import numpy as np
from recorded.operators import scenarios


def _coordinates(d, sizes, shape, low=0):
    """Distinct places among `sizes`. With `low=-1`, some count from the end."""
    flat = d.random.choice(np.prod(sizes), shape, replace=False)
    rows = zip(np.unravel_index(flat, sizes), sizes, strict=True)
    return d.given([at + size * d.random.randint(low, 1, shape) for at, size in rows], "int32")


def _gather(S, d, low=0):
    shape, rank = d.shape(3, 3, 4), d.int(1, 3)
    return S.gather_nd(d.var(shape), _coordinates(d, shape[:rank], d.pick((3,), (1, 2)), low))


def _scatter(S, d):
    shape, rank, items = d.shape(3, 3, 4), d.int(1, 3), d.pick((3,), (1, 2))
    return S.scatter_nd(d.var(items + shape[rank:]), _coordinates(d, shape[:rank], items), shape)


def _group_norm(S, d, **more):
    groups = d.int(1, 3)
    data = d.var((2, groups * d.int(1, 3), *d.shape(d.int(1, 2))))
    return S.GroupNorm(data, d.var((groups,)), d.var((groups,)), groups, eps=1e-3, **more)


def _attention(S, d, cross):
    (keys, queries, batch, width), heads = d.shape(4), d.int(1, 3)
    name = f"interleaved_matmul_{'encdec' if cross else 'selfatt'}"
    packed = d.var((keys, batch, heads * (2 if cross else 3) * width))
    first = [d.var((queries, batch, heads * width))] if cross else []
    weights = d.var((batch * heads, queries if cross else keys, keys))
    scores = getattr(S.contrib, f"{name}_qk")(*first, packed * 1, heads=heads)
    return S.Group([scores, getattr(S.contrib, f"{name}_valatt")(packed * 1, weights, heads=heads)])


def _sparseness(S, d):
    data, average = d.var((4, 3), 0.1, 0.9), d.var((3,), 0.2, 0.8)
    return S.IdentityAttachKLSparseReg(
        data, moving_avg=average, sparseness_target=0.2, penalty=0.5, momentum=d.pick(0.9, 0.5)
    )


def _with_fault(d):
    values = d.random.randn(3, 4)
    values[1, 2] = d.pick(0, np.nan, np.inf, -np.inf)
    return d.given(values)


def _allclose(S, d):
    values = d.random.randn(2, 3)
    a, b = d.given(values), d.given(values + 0.01)
    return S.Group([S.contrib.allclose(a, b, rtol=0, atol=atol) for atol in (0.005, 0.02)])


def _forward_only(recipes):
    def wrapped(recipe):
        return lambda S, d: d.forward_only(recipe(S, d))

    return {name: wrapped(recipe) for name, recipe in recipes.items()}


RECIPES = {
    "gather_nd": _gather,
    "scatter_nd": _scatter,
    "index_copy": lambda S, d: S.contrib.index_copy(
        d.var((5, 3)), d.given(d.random.permutation(5)[:2], "int64"), d.var((2, 3))
    ),
    "diag of a vector": lambda S, d: S.diag(d.var(1), k=d.int(-2, 2)),
    "diag of a matrix": lambda S, d: d.var(2).diag(d.int(-1, 1)),
    "diag of two axes": lambda S, d: S.diag(d.var(4), d.int(-1, 1), *d.pick((2, 0), (1, -1))),
    "split_v2 at indices": lambda S, d: S.split_v2(d.var((2, 7)), (d.int(1, 3), 5), axis=-1),
    "split_v2 in sections": lambda S, d: d.var((d.int(6, 8), 2)).split_v2(3),
    "split_v2 squeezed": lambda S, d: S.split_v2(d.var((2, 3, 2)), 3, 1, True),
    "GroupNorm": _group_norm,
    "moments": lambda S, d: S.moments(d.var(), d.pick((0,), (0, 2), (1,)), d.pick(True, False)),
    "softmax_cross_entropy": lambda S, d: S.softmax_cross_entropy(
        d.var((4, 5)), S.BlockGrad(d.given(d.random.randint(0, 5, 4)))
    ),
    **{
        f"SVMOutput {linear}": lambda S, d, linear=linear: S.SVMOutput(
            d.var((4, 5)), d.given(d.random.randint(0, 5, 4)), d.pick(1, 0.5), d.pick(1, 3), linear
        )
        for linear in (False, True)
    },
    "gamma": lambda S, d: S.gamma(d.var(2, 0.1, 5)),
    "gammaln": lambda S, d: S.gammaln(d.var(2, 0.1, 30)),
    "gamma of negatives": lambda S, d: S.gamma(d.var(2, -0.9, -0.1) - d.int(0, 3)),
    "erfinv": lambda S, d: S.erfinv(d.var(2, -0.99, 0.99)),
    "self-attention": lambda S, d: _attention(S, d, False),
    "cross-attention": lambda S, d: _attention(S, d, True),
    "div_sqrt_dim": lambda S, d: S.contrib.div_sqrt_dim(d.var()),
    "cumsum": lambda S, d: S.cumsum(d.var(), axis=d.pick(None, 0, 1, 2)),
    "IdentityAttachKLSparseReg": _sparseness,
    "gradientmultiplier": lambda S, d: S.contrib.gradientmultiplier(
        d.var(2), scalar=d.pick(-1, 0.5)
    ),
    "straight through": lambda S, d: (
        S.contrib.round_ste(d.var((5,))) * S.contrib.sign_ste(d.var((5,)))
    ),
    **_forward_only(
        {
            # MXNet's gradient for these writes outside its array.
            "gather_nd from the end": lambda S, d: _gather(S, d, -1),
            "argmax_channel": lambda S, d: d.var(2).argmax_channel(),
            "batch_take": lambda S, d: S.batch_take(d.var((4, 3)), d.whole(4, -1, 3, "int32")),
            "shapes": lambda S, d: S.Group(
                [d.var(d.int(1, 4)).shape_array(), d.var().size_array()]
            ),
            "eye": lambda S, d: S.eye(
                d.int(2, 4), d.pick(0, 3), d.int(-2, 2), d.pick(None, "int32")
            ),
            "linspace": lambda S, d: S.linspace(
                -1.5, d.int(-4, 4), d.int(2, 6), d.pick(True, False)
            ),
            "histogram of a range": lambda S, d: S.histogram(d.var((5, 9)), d.int(2, 6), (-1, 1.5)),
            "histogram of edges": lambda S, d: S.histogram(
                d.whole(30, -1, 6), d.given([0, 1, 2.5, 5])
            ),
            "ravel": lambda S, d: S.ravel_multi_index(d.whole((3, 5), 0, 2), (d.pick(3, -1), 4, 5)),
            "unravel": lambda S, d: S.unravel_index(d.whole(5, 0, 59), (d.pick(3, -1), 4, 5)),
            "index_array": lambda S, d: S.contrib.index_array(d.var(), d.pick(None, (2, 0), (-1,))),
            "arange_like": lambda S, d: S.contrib.arange_like(
                d.var(), d.int(-2, 2), 0.5, d.int(1, 2), axis=d.pick(None, 0, -1)
            ),
            "GroupNorm moments": lambda S, d: _group_norm(S, d, output_mean_var=True),
            "khatri_rao": lambda S, d: S.khatri_rao(*[d.var((n, 3)) for n in d.shape(d.int(2, 3))]),
            "all_finite": lambda S, d: S.all_finite(_with_fault(d)),
            "multi_all_finite": lambda S, d: S.multi_all_finite(
                d.var(), _with_fault(d), num_arrays=2
            ),
            "multi_sum_sq": lambda S, d: S.multi_sum_sq(d.var(), d.var(1), d.var(2), num_arrays=3),
            "allclose": _allclose,
        }
    ),
}


def _on_arrays(mx):
    nd, random = mx.nd, np.random.RandomState(0)
    x, columns = nd.array(random.randn(4, 3)), nd.array([2, 0, 1, 1])
    finite = nd.zeros(1)
    results = [
        nd.onehot_encode(columns, nd.ones((4, 3))),
        nd.fill_element_0index(x, nd.array([5, 6, 7, 8]), columns),
        nd.contrib.boolean_mask(x, columns),
        nd._internal._square_sum(x.tostype("row_sparse"), axis=1, keepdims=True),
        nd.eye(3, k=1),
        nd.linspace(0, 1, 4, endpoint=False),
        nd.multi_all_finite(x, num_arrays=1, init_output=False, out=finite),
        *nd.histogram(x, 3),
        *nd.histogram(x, 3, (-1, 2)),
        *nd.split_v2(x, 2),
        *x.split_v2((1,), axis=1),
        *x.split_v2((0, 4)),
        x.diag(-1),
        x.shape_array(),
    ]
    return [each.asnumpy() for each in results]


def _adamw(mx):
    """Each form takes a step, and skips one."""
    nd, random = mx.nd, np.random.RandomState(0)
    settings = {"beta1": 0.8, "beta2": 0.9, "epsilon": 0.01, "clip_gradient": 0.75}
    w, g, m, v = ([nd.array(random.rand(5)) for _ in range(6)] for _ in range(4))
    narrow, grads = ([x.astype("float16") for x in each[3:]] for each in (w, g))
    for scale in 1.5, nd.array([np.inf]):
        one, many = (scale, 0.1, 0.5), (scale, [0.1, 0.2], [0, 0.3], [1, 0.5])
        nd.contrib.adamw_update(w[0], g[0], m[0], v[0], *one, wd=0.2, out=w[0], **settings)
        two = [each[1:3] for each in (w, g, m, v)]
        nd.contrib.multi_adamw_update(*two, *many, out=w[1:3], **settings)
        nd.contrib.mp_adamw_update(narrow[0], grads[0], m[3], v[3], w[3], *one, out=narrow[0])
        two = [narrow[1:], grads[1:], m[4:], v[4:], w[4:]]
        nd.contrib.multi_mp_adamw_update(*two, *many, out=narrow[1:], **settings)
    return [each.asnumpy() for each in (*w, *m, *v, *narrow)]


SCENARIOS = {**scenarios(RECIPES), "on arrays": _on_arrays, "adamw": _adamw}
