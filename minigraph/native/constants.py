"""The constants that Python and C both need. Every kernel is compiled with them as macros."""

from __future__ import annotations

import enum

from minigraph.base import ELEMENT_TYPES

CACHE_LINE = 64  # bytes
# With `Processor.most_vectors` columns, a tile of sums fills three quarters of the registers. The
# rest hold a row of weights and one value of the data.
TILE_ROWS = 6
WINOGRAD_OUTPUTS, PAIRED_WINOGRAD_OUTPUTS = 4, 2  # along each side of a tile
MAX_ROW_OPERANDS = 24  # of an epilogue, of column sums or of a stage of a scan
# Reductions and scatters take this many columns at a time, so that their totals stay in cache.
TILE_COLUMNS = 256
# The thread pool packs two chunk numbers and a count of threads into one atomic 64-bit word.
CHUNK_BITS = 27


class Access(enum.IntEnum):
    """How a map's formula reaches an operand. All but the first go through scratch space."""

    DIRECT = 0
    SPREAD = 1  # a broadcast input, expanded for each tile
    SPREAD_ONCE = 2  # a broadcast input that is the same in every tile
    ADD = 3  # an output that is added to what is there
    STREAM = 4  # an output that is written with non-temporal stores


class Store(enum.IntEnum):
    """How pooling's gradient is written."""

    WRITE = 0
    ADD = 1
    STREAM = 2  # non-temporal stores, which need every row to be whole cache lines


TYPE_CODES = {dtype: code for code, dtype in enumerate(ELEMENT_TYPES)}

_MACROS = {
    "CACHE_LINE": CACHE_LINE,
    "TILE_ROWS": TILE_ROWS,
    "WINOGRAD_OUTPUTS": WINOGRAD_OUTPUTS,
    "PAIRED_WINOGRAD_OUTPUTS": PAIRED_WINOGRAD_OUTPUTS,
    "MAX_ROW_OPERANDS": MAX_ROW_OPERANDS,
    "TILE_COLUMNS": TILE_COLUMNS,
    "CHUNK_BITS": CHUNK_BITS,
    **{f"ACCESS_{access.name}": access.value for access in Access},
    **{f"STORE_{store.name}": store.value for store in Store},
    **{f"TYPE_{dtype.name.upper()}": code for dtype, code in TYPE_CODES.items()},
}
DEFINES = tuple(f"-D{name}={value}" for name, value in _MACROS.items())
