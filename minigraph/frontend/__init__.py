"""What `mx.nd` and `mx.sym` share."""
