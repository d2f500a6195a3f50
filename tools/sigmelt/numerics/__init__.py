"""Splines, ridge solves, statistics of correlated series, and compiled kernels."""
