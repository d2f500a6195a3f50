"""Columns of numbers, as Fortran and Python programs print them."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..units import Floats

_FORTRAN_EXPONENT = str.maketrans("dD", "ee")
# Fortran drops the letter from an exponent of three digits: 0.345-100.
_BARE_EXPONENT = re.compile(r"(\.\d*)(?=[-+]\d{3}(?![.\w]))")
# Only a run that has diverged prints more, and the squares of such numbers would overflow.
LARGEST = 1e30


def all_finite(values: ArrayLike) -> bool:
    """Numbers beyond `LARGEST` count as infinite."""
    return bool((np.abs(values) < LARGEST).all())


def to_float(word: str) -> float:
    """Return a finite number, as Fortran or Python prints it. Raises ValueError."""
    try:
        value = float(word.translate(_FORTRAN_EXPONENT))
    except ValueError:
        value = float(_BARE_EXPONENT.sub(r"\1e", word))
    if not abs(value) < LARGEST:
        raise ValueError(word)
    return value


def listed_floats(text: str) -> Floats:
    """Return the numbers of a printed Python list. Raises ValueError."""
    # NumPy 2 makes older scripts print np.float64(25.175).
    return np.array([to_float(word) for word in re.sub(r"np\.float64|[][(),]", " ", text).split()])


def parse_table(text: str, where: str | Path) -> Floats:
    """Return the finite numbers of `text`, shape (n_rows, n_columns). `#` starts a comment."""
    lines = [line.partition("#")[0].translate(_FORTRAN_EXPONENT) for line in text.split("\n")]
    rows = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if not rows:
        raise InputError(where, "it holds no rows of numbers", "Check that the job wrote it completely")
    try:
        table = np.loadtxt(lines, ndmin=2, comments=None)
    except ValueError:
        # Only now, as the search takes longer than the reading.
        mended, count = _BARE_EXPONENT.subn(r"\1e", text)
        if count:
            return parse_table(mended, where)
        raise _first_bad_row(rows, where) from None
    finite = (abs(table) < LARGEST).all(axis=1)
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
