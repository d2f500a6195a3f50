"""The runs of ABINIT that would be misread, and are refused by name."""

import re
from typing import NamedTuple

from ...errors import InputError
from .variables import Input


class Refusal(NamedTuple):
    cause: str
    remedy: str


LATER = Refusal(
    "this is the DMFT of a later ABINIT (as in 10.6), whose log and self-energy files are not supported",
    "Use ABINIT 10.0, in a new folder",
)
ENTROPY = Refusal(
    "dmft_entropy takes U up from 0 within one job, so the job cannot be given a start, stopped or resumed",
    "Run ABINIT yourself and label the finished folder with its log, or leave dmft_entropy out",
)
# The first line of the later self-energy file (m_self.F90).
LATER_HEADER = "# DFT+DMFT self-energy for each frequency"
# What shows each in the output. The wording of m_matlu.F90 also tells versions that changed before 10.6.
SIGNS = {
    "later version": (re.compile(rb"\.Version (?:10\.(?:[6-9]|\d\d)|1[1-9]|[2-9]\d)\.\S+ of ABINIT"), LATER),
    "later wording": (re.compile(rb"Nb of Corr\. elec\. from G\(iw\)"), LATER),
}


def check_input(variables: Input) -> None:
    """Raise InputError if the input asks for something that would be misread."""
    if any(name.startswith("getself") for name, _ in variables.variables):
        raise InputError(variables.where, f"it sets getself, so {LATER.cause}", LATER.remedy)


def check_steerable(variables: Input) -> None:
    """Raise InputError if the input's job can be read, but neither started nor stopped."""
    for dataset in variables.datasets:
        if variables.integer("usedmft", dataset, 0) and variables.integer("dmft_entropy", dataset, 0):
            raise InputError(variables.where, *ENTROPY)
