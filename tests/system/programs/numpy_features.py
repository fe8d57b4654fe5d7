"""Prints the instruction sets that NumPy dispatches to."""

try:
    from numpy._core import _multiarray_umath as core
except ImportError:
    from numpy.core import _multiarray_umath as core

print(*(name for name in core.__cpu_dispatch__ if core.__cpu_features__[name]))
