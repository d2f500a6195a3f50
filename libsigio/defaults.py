"""Defaults that both the library and the --help of commands need. Nothing is imported here."""

TOLERANCE = 0.05
ENERGY_TOLERANCE_EV_PER_SITE = 0.04
MAX_LEGENDRE = 600
