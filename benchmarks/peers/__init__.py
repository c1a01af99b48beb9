"""Each module has VERSION and `prepare(case, threads)`.

That returns None for a case that the peer cannot run. Otherwise it returns a function that runs
the case to its end, and one that gives the output and then the gradients as NumPy arrays.
"""

from collections.abc import Callable
from typing import Any

Prepared = tuple[Callable[[], Any], Callable[[], list[Any]]]
