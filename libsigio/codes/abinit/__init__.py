"""ABINIT's charge-self-consistent DFT+DMFT."""

from .folder import claims, read_history, read_labels, read_setup, read_sigma, run_of
from .job import open_job
from .start import read_target, template_target

__all__ = [
    "claims",
    "open_job",
    "read_history",
    "read_labels",
    "read_setup",
    "read_sigma",
    "read_target",
    "run_of",
    "template_target",
]
