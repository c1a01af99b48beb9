"""Write the samples of types that minigraph lacks, from this folder.

Real MXNet 1.9.1 writes other-types.params, and MXNet 2.0.0b1 writes mxnet2.params.
"""

import mxnet as mx
import numpy as np

bfloat16 = np.dtype([("bfloat16", np.uint16)])
arrays = {
    "bool": mx.nd.array([1, 0, 1], dtype="bool"),
    "bfloat16": mx.nd.amp_cast(mx.nd.array([1, -2.5, 2.0**127]), dtype=bfloat16),
}
if mx.__version__ < "2":
    mx.nd.save("other-types.params", arrays)
else:
    dense = mx.nd.array([[0, -1, 2], [0, 0, 0], [3, 0, -4]])
    arrays.update({stype: dense.tostype(stype) for stype in ("csr", "row_sparse")})
    arrays["empty csr"] = mx.nd.sparse.zeros("csr", (3, 3))
    arrays["arg:block/weight"] = dense
    arrays["scalar"] = mx.np.array(7, dtype="int64")
    mx.npx.savez("mxnet2.params", **arrays)
