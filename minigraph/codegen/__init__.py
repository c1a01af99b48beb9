"""What the C and CUDA back ends share: the math header, the renderer and the kernel cache."""
