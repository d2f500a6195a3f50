"""solid_dmft: its HDF5 archives, text tables and config files."""

from .history import read_history, read_labels
from .paths import claims, run_of
from .results import read_setup, read_sigma
from .target import open_job, read_target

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
