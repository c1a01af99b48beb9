"""Three operators that are made of others. Each gets its gradient, and runs on every back end."""

import numpy as np

import minigraph as mx
from minigraph.extend import Composed, Op, apply, register


@register("rms_norm")
class RmsNorm(Composed):
    """Scale each row to a root mean square of 1, and then by the learned `gamma`."""

    eps: float = 1e-6

    def define(self, data, gamma):
        # L2Normalization squares without overflow, which data * data would not.
        unit = mx.sym.L2Normalization(data, eps=self.eps)
        width = mx.sym.sum(mx.sym.ones_like(gamma))
        return mx.sym.broadcast_mul(unit, mx.sym.broadcast_mul(gamma, mx.sym.sqrt(width)))

    def infer_shape(self, inputs, outputs):
        """A broadcast cannot tell the shape of gamma, so this rule does."""
        data = inputs[0]
        return [data, data and data[1:]], [data]


@register("local_range")
class LocalRange(Composed):
    """A windowed operator: the largest value around each pixel, less the smallest."""

    size: int = 3

    def define(self, data):
        window = {"kernel": (self.size,) * 2, "pad": (self.size // 2,) * 2, "pool_type": "max"}
        return mx.sym.Pooling(data, **window) + mx.sym.Pooling(-data, **window)


@register("patches")
class Patches(Op):
    """A shape-changing operator: images become sequences of flattened square patches.

    Its definition needs its input's shape, so it is written in `expand`, which sees that.
    """

    size: int = 2

    def infer_shape(self, inputs, outputs):
        if not inputs[0]:
            return [], []
        batch, channels, height, width = inputs[0]
        if height % self.size or width % self.size:
            raise mx.MXNetError(f"{self.size} does not divide {height}x{width}", "pad the images")
        return [], [(batch, height * width // self.size**2, channels * self.size**2)]

    def expand(self, inputs, mode):
        (batch, channels, height, width), size = inputs[0].shape, self.size
        grid = batch, channels, height // size, size, width // size, size
        moved = apply("transpose", apply("reshape", inputs[0], shape=grid), axes=(0, 2, 4, 1, 3, 5))
        return [apply("reshape", moved, shape=mode.results[0].shape)]


def rms_norm_in_numpy(data, gamma):
    return data / np.sqrt((data**2).mean(1, keepdims=True) + 1e-6 / data.shape[1]) * gamma


if __name__ == "__main__":
    mx.test_utils.check_operator("rms_norm", (4, 6), reference=rms_norm_in_numpy)
    mx.test_utils.check_operator("local_range")
    mx.test_utils.check_operator("patches", (2, 3, 4, 6))
    image = mx.nd.arange(16).reshape(1, 1, 4, 4)
    print("local_range", mx.nd.local_range(image))
    print("patches", mx.nd.patches(image))
