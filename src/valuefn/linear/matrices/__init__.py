"""Dense linear algebra inside kernels, compiled once for all sizes.

A call to BLAS costs more than a whole Riccati step of four states, and plain loops lose to it
from eight. These routines work on whole SIMD registers, with a mask at the end of each row.
"""
