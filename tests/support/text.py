"""An operator whose name and attribute look like code, and a check that they never become it."""

import minigraph as mx
from minigraph.codegen.loader import Loader
from minigraph.extend import Elementwise, register

S = mx.sym
HOSTILE = 'MARK*/\n#error "MARK"\n$(touch MARK); `touch MARK` </text><script>'


@register(HOSTILE)
class Worded(Elementwise):
    words: str

    def scalar(self, x):
        return x * 7177 + len(self.words)


def check_no_text_reaches_the_compiler(ctx, monkeypatch):
    kernels, load = [], Loader.load
    monkeypatch.setattr(Loader, "load", lambda self, k: kernels.extend(k) or load(self, k))
    with mx.AttrScope(note=HOSTILE):
        net = getattr(S, HOSTILE)(S.Variable(HOSTILE), words=HOSTILE, name=HOSTILE + "1")
        net = S.Pooling(net + S.zeros((1, 1, 2), ctx=HOSTILE), kernel=2, name=HOSTILE + "2")
    (output,) = S.load_json(net.tojson()).bind(ctx, [mx.nd.ones((1, 1, 2), ctx)]).forward()
    assert output.asscalar() == 7177 + len(HOSTILE)
    assert "7177" in repr(kernels) and "MARK" not in repr(kernels)
