"""Fitting interatomic potentials, and labelling frames with them."""
