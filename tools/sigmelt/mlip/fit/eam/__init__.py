"""Fitting a tabulated embedded-atom potential."""
