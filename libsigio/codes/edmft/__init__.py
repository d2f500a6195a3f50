"""Haule's eDMFT, which runs on top of WIEN2k."""

from .folder import claims, run_of
from .history import read_history
from .job import open_job
from .labels import read_labels
from .problem import read_setup, read_sigma
from .start import read_target

__all__ = [
    "claims",
    "open_job",
    "read_history",
    "read_labels",
    "read_setup",
    "read_sigma",
    "read_target",
    "run_of",
]
