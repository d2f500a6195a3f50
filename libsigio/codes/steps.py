"""What the readers of DFT outputs share. They search large pieces of text, which beats going line by line."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..reading.raw_frames import FORCES, BadFrame, RawFrame, text_of
from ..reading.smearing import Smearing, smearing_keys
from ..storage.files import find_compressed
from ..units import Floats
from .text import read_input

# What a reader raises where the text is not as the program writes it.
MISREAD = (ValueError, LookupError, OverflowError)


def pieces(chunks: Iterable[str], marker: str, whole_line: bool = False) -> Iterator[tuple[int, str]]:
    """Yield the text up to each `marker` and then the rest, each with the number of its first line.

    `chunks` end at line ends.
    """
    number = 1
    parts: list[str] = []
    for chunk in chunks:
        start = 0
        while (found := chunk.find(marker, start)) >= 0:
            end = (chunk.find("\n", found) + 1 or len(chunk)) if whole_line else found + len(marker)
            piece = "".join([*parts, chunk[start:end]])
            yield number, piece
            number += piece.count("\n")
            parts = []
            start = end
        parts.append(chunk[start:])
    yield number, "".join(parts)


def lines_after(text: str, start: int, count: int, skip: int = 0) -> list[str]:
    """Return `count` whole lines, past the one at `start` and `skip` more. Blank lines do not count."""
    lines: list[str] = []
    start = text.index("\n", start) + 1
    while len(lines) < count + skip:
        end = text.index("\n", start) + 1
        if not (line := text[start:end]).isspace():
            lines.append(line)
        start = end
    return lines[skip:]


def value_after(text: str, label: str, start: int = 0) -> str:
    """Return the word after the first `label` and its equals sign, or nothing."""
    found = re.compile(rf"{re.escape(label)}[ \t]*[=:][ \t]*([^\s;,]+)").search(text, start)
    return found[1] if found else ""


def number(word: str) -> float:
    """Fortran prints stars for what does not fit."""
    return float("nan") if "*" in word else float(word)


def table(lines: Iterable[str], columns: slice) -> Floats:
    """Return these columns of each line. A minus sign may follow the last number with no space."""
    rows = list(lines)
    with suppress(ValueError):
        if (values := np.array([row.split()[columns] for row in rows], float)).shape[1] == _width(columns):
            return values
    parted = (re.sub(r"(?<=\d)-(?=\d*\.)", " -", row).replace("*", " *", 1) for row in rows)
    words = [row.split()[columns] for row in parted]
    if any(len(row) < _width(columns) and "*" not in "".join(row) for row in words):
        raise ValueError("a row of numbers is too short")
    return np.array([[*map(number, row), *[np.nan] * (_width(columns) - len(row))] for row in words])


def _width(columns: slice) -> int:
    return int((columns.stop or 0) - columns.start)


def unrounded(printed: str, input_path: Path, name: str) -> float:
    """Return the input's value of `name` if the output rounds it to `printed`, or else what is printed."""
    half_digit = 0.5001 * 10.0 ** -len(printed.partition(".")[2])
    with suppress(InputError, OSError, ValueError):
        if found := find_compressed(input_path):
            return next(near(read_input(found), name, float(printed), half_digit), float(printed))
    return float(printed)


def near(text: str, name: str, value: float, tolerance: float) -> Iterator[float]:
    """Yield the values that `text` gives to `name`, where they are that close to `value`."""
    words = re.findall(rf"\b{name}\s*=\s*'?(\d*\.?\d+(?:[ed][+-]?\d+)?)", text.lower())
    return (x for x in (float(word.replace("d", "e")) for word in words) if abs(x - value) < tolerance)


def program_keys(program: str, settings: Mapping[str, object]) -> list[tuple[str, str]]:
    """Return the keys that keep runs with different zeros of energy from being pooled."""
    return [("labelled_by", program), *[("calculator_settings", json.dumps(settings))] * bool(settings)]


def step_frame(
    source: str,
    symbols: list[str],
    geometry: tuple[Floats, Floats],
    keys: list[tuple[str, str]],
    free_energy_eV: float,
    smearing: Smearing | None,
    forces_eV_per_A: Floats | None,
    stress_eV_per_A3: Floats | None,
) -> RawFrame:
    """`geometry` is the cell and the positions in Å. The two energies get ASE's names."""
    plain_eV = free_energy_eV if smearing is None or smearing.sigma0_eV is None else smearing.sigma0_eV
    pairs = [*keys, ("energy", repr(plain_eV)), *smearing_keys(smearing, free_energy_eV).items()]
    if stress_eV_per_A3 is not None:
        pairs.append(("stress", text_of(stress_eV_per_A3)))
    frame = RawFrame(source, symbols, *geometry, pairs, is_output=True)
    if forces_eV_per_A is not None:
        if forces_eV_per_A.shape != (len(symbols), 3):
            raise ValueError(f"it has {len(forces_eV_per_A)} forces for {len(symbols)} atoms")
        frame.columns[FORCES] = forces_eV_per_A
    return frame


def add_moments(frame: RawFrame, moments: Floats) -> None:
    """`moments` are in Bohr magnetons, of shape (n_atoms, 1 or 3)."""
    if len(moments) == len(frame.symbols):
        frame.columns[f"magmoms:R:{moments.shape[1]}"] = moments


def misread(source: str, program: str, error: Exception) -> BadFrame:
    """Return the bad frame that stands for an ionic step which could not be parsed."""
    cause = f"the step here is not as {program} writes it ({error})"
    return BadFrame(source, cause, "Check that the file is whole, and that only one job wrote to it")
