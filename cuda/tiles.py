"""Launches of the kernels that hold a tile of an image in registers: pooling, and depthwise
convolution."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from minigraph.base import FLOAT16, FLOAT32, Array, DType
from minigraph.codegen.render import c_type
from minigraph.codegen.structures import i32, structure, u32
from minigraph.cuda.launch import MOST_ITEMS, PACK_BYTES, Divisor, Launch, divisor, template_kernel
from minigraph.cuda.layer import Layer
from minigraph.families.sweep import Axis, Sweep, as_three_axes, count_taps
from minigraph.families.window import Unpool, Window
from minigraph.graph.op import Output, Req
from minigraph.graph.spec import TensorSpec, divide_up
from minigraph.runtime.backend import Step

_Image = structure("Image", height=i32, width=i32)
_TileArgs = structure(
    "TileArgs",
    groups=Divisor,
    across=Divisor,
    down=Divisor,
    tiles=u32,
    input=_Image,
    output=_Image,
    channels=i32,
    count_padding=i32,
    add=i32,
)
_PartArgs = structure("PartArgs", all=_TileArgs, tiles_in_part=u32)

_HALO = 16  # more than any tile reaches past an edge of its image
# A block of the weights' gradient has so many channels. The number of blocks is fixed, and not
# taken from the card, because it decides the order of the sums. It is four for each of an H100's
# processors.
_PART_CHANNELS, _PART_BLOCKS = 32, 528


class _Tiling(NamedTuple):
    """The plan of tiles.h."""

    high: Axis
    wide: Axis
    threads: int
    down: int = 1
    across: int = 1
    last: bool = True
    lanes: int = 1
    packed: bool = False

    def plan(self, **more: int) -> dict[str, int]:
        plan = {name.upper(): getattr(self, name) for name in self._fields[2:]}
        for name, axis in ("Y", self.high), ("X", self.wide):
            plan |= {f"KERNEL_{name}": axis.kernel, f"STRIDE_{name}": axis.stride}
            plan[f"PAD_{name}"] = axis.pad
        return plan | more

    def args(self, images: int, channels: int, backward: bool = False) -> Any:
        """Going backward, the tiles must cover the inputs, and not the outputs."""
        high, wide = self.high, self.wide
        rows, columns = (divide_up(a.size, a.stride) if backward else a.outputs for a in self[:2])
        groups = channels // self.lanes
        across, down = divide_up(columns, self.across), divide_up(rows, self.down)
        return _TileArgs(
            groups=divisor(groups),
            across=divisor(across),
            down=divisor(down),
            tiles=images * groups * across * down,
            input=_Image(height=high.size, width=wide.size),
            output=_Image(height=high.outputs, width=wide.outputs),
            channels=channels,
        )

    @property
    def alignment(self) -> int:
        return PACK_BYTES if self.lanes > 1 or self.packed else 1


def _fits_tiles(
    sweep: Sweep, planes: int, dtype: DType, most_kernel: int, most_stride: int
) -> bool:
    """Larger windows would not fit in registers."""
    reach = planes * math.prod(max(axis.size, axis.outputs) + _HALO for axis in sweep)
    return (
        dtype in (FLOAT16, FLOAT32)
        and len(sweep) in (1, 2)
        and reach <= MOST_ITEMS
        and all(a.dilation == 1 and a.stride <= most_stride for a in sweep)
        and all(0 <= a.pad < a.kernel <= most_kernel for a in sweep)
    )


def pool_launches(op: Window, step: Step) -> Iterator[Launch]:
    source, target = step.inputs[0], step.outputs[0]
    (images, channels), dtype = op.outer_and_inner(source.spec.shape), source.spec.dtype
    most = 3
    if op.channels_last and all(axis.outputs == 1 and axis.kernel > most for axis in op.sweep):
        # Older networks end in one window over the whole image. Its stride makes no difference, and
        # with this one a thread reads the window once, or writes all its gradient.
        op, most = replace(op, sweep=tuple(x._replace(stride=x.kernel) for x in op.sweep)), 8
    if not _fits_tiles(op.sweep, images * channels, dtype, most_kernel=most, most_stride=most):
        return
    winners = [*step.inputs[1:], *step.outputs[1:], None][0]
    backward, tiling = isinstance(op, Unpool), _pool_tiling(op, channels, dtype)
    args = tiling.args(images, channels, backward)
    args.count_padding, args.add = op.count_padding, target.req is Req.ADD
    saves = winners is not None and winners.req is not Req.NULL
    kernel = template_kernel(
        "pool.h",
        "unpool" if backward else "pool",
        tiling.plan(MAXIMUM=op.kind == "max", AVERAGE=op.kind == "avg", WINNERS=saves),
        _TileArgs,
        source=f"const {c_type(dtype)}",
        target=c_type(dtype),
        winners="const u8" if backward else "u8",
    )
    blocks = divide_up(args.tiles, tiling.threads)
    yield Launch(kernel, args, [source, target, winners], blocks, tiling.threads, tiling.alignment)


def _pool_tiling(op: Window, channels: int, dtype: DType) -> _Tiling:
    _, high, wide = as_three_axes(op.sweep)
    width = PACK_BYTES // dtype.itemsize
    if op.channels_last:
        return _Tiling(
            high, wide, 128, lanes=1 if channels % width or count_taps(op.sweep) > 9 else width
        )
    # A thread loads one pack from each row of the input, if both sides have whole packs.
    across, rest = divmod(width, wide.stride)
    if not rest and wide.size % width == 0 and wide.outputs % across == 0:
        return _Tiling(high, wide, 256, across=across, last=False, packed=True)
    return _Tiling(high, wide, 256, down=len(op.sweep), last=False)


class Depthwise(Layer):
    """One filter for each channel. The weights' gradient comes in parts, in float32."""

    @staticmethod
    def takes(layer: Layer) -> bool:
        planes = layer.images * layer.channels
        return 1 < layer.groups == layer.channels == layer.filters and _fits_tiles(
            layer.sweep, planes, layer.dtype, most_kernel=5, most_stride=2
        )

    @property
    def result(self) -> TensorSpec:
        whole = super().result
        if self.writes != "weight":
            return whole
        args = _part_args(self)
        return TensorSpec((divide_up(args.all.tiles, args.tiles_in_part), *whole.shape), FLOAT32)

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        """Only the sum of the parts has a meaning, so the reference puts it all in the first."""
        if self.writes == "weight":
            outputs[0].array.fill(0)
            outputs = [Output(outputs[0].array[0], Req.WRITE)]
        super().compute(inputs, outputs)


def _depthwise_tiling(layer: Layer) -> _Tiling:
    _, high, wide = as_three_axes(layer.sweep)
    lanes = 4 if layer.channels % 4 == 0 and count_taps(layer.sweep) <= 9 else 1
    down = 4 if layer.writes != "weight" and len(layer.sweep) == 2 else 1
    return _Tiling(high, wide, 128, down, across=2, lanes=lanes)


def _part_args(layer: Layer) -> Any:
    tiling = _depthwise_tiling(layer)
    args, groups = (
        tiling.args(layer.images, layer.channels),
        divide_up(layer.channels, _PART_CHANNELS),
    )
    args.tiles //= args.groups.size
    args.groups = divisor(groups)
    teams = tiling.threads * tiling.lanes // _PART_CHANNELS
    each = divide_up(args.tiles, divide_up(_PART_BLOCKS, groups))
    return _PartArgs(all=args, tiles_in_part=divide_up(each, teams) * teams)


def depthwise_launches(layer: Depthwise, step: Step) -> Iterator[Launch]:
    tiling = _depthwise_tiling(layer)
    if layer.writes == "weight":
        args = _part_args(layer)
        blocks = args.all.groups.size * layer.result.shape[0]
    else:
        args = tiling.args(layer.images, layer.channels, backward=layer.writes == "data")
        blocks = divide_up(args.tiles, tiling.threads)
    factor = f"const {c_type(layer.dtype)}"
    kernel = template_kernel(
        "depthwise.h",
        f"depthwise_{layer.writes}",
        tiling.plan(CHANNELS=_PART_CHANNELS, ROOMY=layer.dtype == FLOAT16),
        type(args),
        first=factor,
        second=factor,
        target=c_type(layer.result.dtype),
    )
    operands = [*step.inputs, *step.outputs]
    yield Launch(kernel, args, operands, blocks, tiling.threads, tiling.alignment)
