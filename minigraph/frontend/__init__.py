"""What `mx.nd` and `mx.sym` share, and the stand-in for the package `mxnet`."""
