"""The structures that Python fills in and the C kernels read.

Each has a C twin of the same name, which explains the fields, and a kernel compiles only if the two
agree. A field that ends in `_at` is an offset into the thread's scratch space, in bytes.
"""

from __future__ import annotations

from ctypes import POINTER, c_float, c_void_p

from minigraph.codegen.structures import THREE_AXES, ConvolveArgs, f64, i32, i64, structure
from minigraph.native.constants import MAX_ROW_OPERANDS

# kernel.h
Matrix = structure("Matrix", at=i64, pitch=i64)

# runtime.c
Place = structure("Place", slot=i64, offset=i64)
TableRow = structure(
    "Launch",
    kernel=c_void_p,
    args=c_void_p,
    places=c_void_p,
    operand_count=i64,
    chunks=i64,
    chunks_per_portion=i64,
    scratch_bytes=i64,
)

# map.c
MapOperand = structure("MapOperand", access=i64, type=i64, item_bytes=i64, staged_at=i64)
MapArgs = structure(
    "MapArgs",
    formula=c_void_p,
    size=i64,
    chunk_size=i64,
    tile_size=i64,
    streams=i64,
    operand_count=i64,
    rank=i64,
    operands=POINTER(MapOperand),
    constants=POINTER(f64),
    shape=POINTER(i64),
    strides=POINTER(i64),
)

# copy.c
CopyAxis = structure("CopyAxis", size=i64, source=i64, target=i64)
CopyArgs = structure(
    "CopyArgs",
    item_bytes=i64,
    tile_rows=i64,
    tile_columns=i64,
    tiles=i64,
    tiles_per_chunk=i64,
    fill=i64,
    rank=i64,
    axes=POINTER(CopyAxis),
)

# reduce.c and gather.c
ReduceArgs = structure("ReduceArgs", count=i64, inner=i64, span=i64, tiles=i64, tiles_per_chunk=i64)
GatherArgs = structure(
    "GatherArgs", count=i64, taken=i64, inner=i64, tiles=i64, tiles_per_chunk=i64
)

# rows.h and column_sums.c
Rows = structure(
    "Rows",
    formula=c_void_p,
    constants=POINTER(f64),
    count=i64,
    item_bytes=i64 * MAX_ROW_OPERANDS,
    pitches=i64 * MAX_ROW_OPERANDS,
)
SumsArgs = structure(
    "SumsArgs",
    rows=i64,
    columns=i64,
    span=i64,
    columns_per_chunk=i64,
    batch=i64,
    summed=i64,
    totals_at=i64,
    terms=Matrix,
    map=Rows,
)

# select.c
SelectArgs = structure("SelectArgs", rows=i64, size=i64, count=i64, rows_per_chunk=i64)

# pairs.c
PairArgs = structure("PairArgs", pairs=i64, width=i64, pairs_per_chunk=i64)

# bands.c
BandOperand = structure("BandOperand", operand=i64, at=i64, stride=i64)
BandStage = structure(
    "BandStage",
    kernel=c_void_p,
    args=c_void_p,
    chunks=i64,
    chunk_stride=i64,
    operand_count=i64,
    operands=POINTER(BandOperand),
)
BandArgs = structure(
    "BandArgs",
    stage_count=i64,
    stages=POINTER(BandStage),
    scratch_at=i64,
    split_count=i64,
    split=POINTER(BandOperand),
)
RowMapArgs = structure(
    "RowMapArgs",
    formula=c_void_p,
    constants=POINTER(f64),
    rows=i64,
    columns=i64,
    operand_count=i64,
    pitches=POINTER(i64),
)

# taps.h, and the kernels that include it
TapSpace = structure("TapSpace", run=i64, reads_at=i64, zeros_at=i64, zeros=i64, edges_at=i64)
DirectArgs = structure(
    "DirectArgs",
    shape=ConvolveArgs,
    multiply=c_void_p,
    gates=i64,
    blocks_per_chunk=i64,
    panel_steps=i64,
    weights_pitch=i64,
    span_taps=i64,
    span_depth=i64,
    totals_at=i64,
    sums=Matrix,
    taps=TapSpace,
    epilogue=Rows,
    bytes_per_pixel=f64,
    lead=i64,
)
WeightArgs = structure(
    "WeightArgs",
    shape=ConvolveArgs,
    multiply=c_void_p,
    channels_per_chunk=i64,
    filters_per_chunk=i64,
    batch=i64,
    totals=Matrix,
    patches=Matrix,
    heads=Matrix,
    rows_at=i64,
    taps=TapSpace,
)
DepthwiseArgs = structure(
    "DepthwiseArgs", shape=ConvolveArgs, batch=i64, sums_at=i64, taps=TapSpace, epilogue=Rows
)
DepthwiseWeightArgs = structure(
    "DepthwiseWeightArgs", shape=ConvolveArgs, batch=i64, totals=Matrix, taps=TapSpace
)

# winograd.h, and the kernels that include it
PlaneSpace = structure("PlaneSpace", at=i64, point_pitch=i64, tile_pitch=i64)
WinogradArgs = structure(
    "WinogradArgs",
    shape=ConvolveArgs,
    multiply=c_void_p,
    blocks_per_chunk=i64,
    is_transformed=i64,
    panel_depth=i64,
    data=PlaneSpace,
    sums=PlaneSpace,
    panels=Matrix,
    staged_at=i64,
    rows_at=i64,
    zeros_at=i64,
    epilogue=Rows,
)
WinogradWeightArgs = structure(
    "WinogradWeightArgs",
    shape=ConvolveArgs,
    multiply=c_void_p,
    channels_per_chunk=i64,
    filters_per_chunk=i64,
    batch=i64,
    data=PlaneSpace,
    heads=PlaneSpace,
    sums=PlaneSpace,
    zeros_at=i64,
    rows_at=i64,
)

# window.h. A tap's layout depends on the bytes of the type that pooling works in.
WINDOW_TAPS = {
    4: structure("Tap", offset=i64, number=i32, scale=c_float),
    8: structure("Tap", offset=i64, number=i64, scale=f64),
}
WindowPlanes = structure("Planes", extra_rows=i64, extra_columns=i64, pitch=i64, size=i64)
WindowArgs = structure(
    "WindowArgs",
    **THREE_AXES,
    inner=i64,
    count_padding=i64,
    store=i64,
    source_size=i64,
    tiles=i64,
    tiles_per_chunk=i64,
    tile_rows=i64,
    tile_columns=i64,
    taps_at=i64,
    taps_per_phase=i64,
    counts_at=i64,
    planes=WindowPlanes,
    first_output=i64,
    phases_at=i64,
    outputs_at=i64,
    winners_at=i64,
    per_column_at=i64,
)
