"""Two new activations. Each gets compiled kernels, fusion and in-place execution."""

import minigraph as mx
from minigraph.extend import Elementwise, Expr, expr, register


@register("hard_swish")
class HardSwish(Elementwise):
    """x * clip(x + 3, 0, 6) / 6."""

    def scalar(self, x: Expr) -> Expr:
        return expr.where(x <= -3, 0, expr.where(x >= 3, x, x * (x + 3) / 6))

    def derivative(self, grad: Expr, x: Expr, y: Expr) -> Expr:
        return grad * expr.where(x <= -3, 0, expr.where(x >= 3, 1, x / 3 + 0.5))


@register("mish")
class Mish(Elementwise):
    """x * tanh(softplus(x)). The clips keep an infinite x from meeting a factor of 0."""

    def scalar(self, x: Expr) -> Expr:
        return expr.maximum(x, -1000) * expr.tanh(expr.softplus(x))

    def derivative(self, grad: Expr, x: Expr, y: Expr) -> Expr:
        gate = expr.tanh(expr.softplus(x))
        return grad * (gate + expr.clip(x, -1000, 1000) * expr.sigmoid(x) * (1 - gate * gate))


if __name__ == "__main__":
    for name in "hard_swish", "mish":
        mx.test_utils.check_operator(name)
        print(name, getattr(mx.nd, name)(mx.nd.array([-4, -1, 0, 1, 4])))
