"""What MXNet's scripts lean on beyond its documented interface.

That is its module paths, its half-private names, placeholders for what is not offered, and the
Python of its day. This package adds them from outside, so that nothing below it knows of them.
"""
