"""The Kalman smoother, against statsmodels, JAX and simdkalman."""

from benchmarks import linear_filter


def run():
    linear_filter.table("smoother")
