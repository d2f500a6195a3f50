"""Columns of numbers, as Fortran and Python programs print them."""

from pathlib import Path

import numpy as np

from .errors import InputError
from .units import Floats

_FORTRAN_EXPONENT = str.maketrans("dD", "ee")


def parse_table(text: str, where: str | Path) -> Floats:
    """Return the finite numbers of `text`, shape (n_rows, n_columns). `#` starts a comment."""
    lines = [line.partition("#")[0].translate(_FORTRAN_EXPONENT) for line in text.split("\n")]
    rows = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if not rows:
        raise InputError(where, "it holds no rows of numbers", "Check that the job wrote it completely")
    try:
        table = np.loadtxt(lines, ndmin=2, comments=None)
    except ValueError:
        raise _first_bad_row(rows, where) from None
    finite = np.isfinite(table).all(axis=1)
    if not finite.all():
        line = rows[int(finite.argmin())][0]
        raise InputError(f"{where}:{line}", "a value is not finite", "The run diverged; repeat it")
    return table


def _first_bad_row(rows: list[tuple[int, str]], where: str | Path) -> InputError:
    width = len(rows[0][1].split())
    for number, line in rows:
        try:
            found = np.loadtxt([line], ndmin=1, comments=None).size
        except ValueError:
            cause = f"{line.strip()[:40]!r} is not a row of numbers"
            return InputError(f"{where}:{number}", cause, "Remove the line or start it with #")
        if found != width:
            break
    cause = f"this row has {found} columns and the first has {width}"
    return InputError(f"{where}:{number}", cause, "The file is cut off or still being written; copy it again")
