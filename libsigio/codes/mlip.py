"""The .cfg files of the MLIP package, which fits moment tensor potentials."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ..reading.frame_options import StressSign
from ..reading.raw_frames import FORCES, BadFrame, RawFrame, cut_off, not_periodic, symbols_of_types

_VOIGT = ("xx", "yy", "zz", "yz", "xz", "xy")


def claims(head: str) -> bool:
    """Say whether a file that starts with `head` is a .cfg file."""
    return bool(re.search(r"^\s*BEGIN_CFG", head, re.MULTILINE | re.IGNORECASE))


def read(lines: Iterable[str], name: str, elements: Sequence[str]) -> Iterator[RawFrame | BadFrame]:
    """Yield each configuration of a .cfg file. `elements` names the numbered types."""
    source = ""
    # Each section's title and rows, in words.
    sections: list[list[list[str]]] = []
    for number, line in enumerate(lines, 1):
        if not (words := line.split()):
            continue
        if not words[0][0].isalpha() or words[0].lower() in ("nan", "inf"):
            if sections:
                sections[-1].append(words)
        elif words[0].upper() == "BEGIN_CFG":
            if source:
                yield cut_off(source, "the frame")
            source = f"{name}:{number}"
            sections = []
        elif words[0].upper() != "END_CFG":
            sections.append([words])
        else:
            try:
                yield _frame_of(sections, source or f"{name}:{number}", elements)
            except (ValueError, LookupError) as error:
                yield BadFrame(source or f"{name}:{number}", f"the frame is not as MLIP writes it ({error})")
            source = ""
            sections = []
    if source:
        yield cut_off(source, "the frame")


def _frame_of(sections: list[list[list[str]]], source: str, elements: Sequence[str]) -> RawFrame | BadFrame:
    found = {title[0].lower().rstrip(":"): (title[1:], rows) for title, *rows in sections}
    pairs = [(title[1], " ".join(title[2:])) for title, *_ in sections if title[0].lower() == "feature"]
    if len(found.get("supercell", ((), ()))[1]) < 3:
        return not_periodic(source, pairs)
    cell_A = np.array(found["supercell"][1], float)
    names, rows = found["atomdata"]
    size = int(_only_word(found["size"]))
    if len(rows) != size or set(map(len, rows)) != {len(names)}:
        raise ValueError(f"AtomData does not have {size} rows of {len(names)} columns")
    columns = dict(zip(map(str.lower, names), zip(*rows, strict=True), strict=True))
    columns.pop("id", None)
    symbols = symbols_of_types(list(map(int, columns.pop("type"))), 0, elements, source)
    kind = "cartes" if "cartes_x" in columns else "direct"
    positions = np.array([columns.pop(f"{kind}_{axis}") for axis in "xyz"], float).T
    frame = RawFrame(source, symbols, cell_A, positions if kind == "cartes" else positions @ cell_A, pairs)
    if "fx" in columns:
        frame.columns[FORCES] = np.array([columns.pop(f"f{axis}") for axis in "xyz"], float).T
    frame.columns.update({f"{key}:R:1": [[word] for word in words] for key, words in columns.items()})
    if "energy" in found:
        pairs.append(("energy", _only_word(found["energy"])))
    if stress := next((word for word in ("plusstress", "stress", "virial") if word in found), None):
        axes, (words, *_) = found[stress]
        components = dict(zip(map(str.lower, axes), words, strict=True))
        pairs.append(("virial", " ".join(components[pair] for pair in _VOIGT)))
        # All are in eV. MLIP negates the older Stress as it reads it.
        frame.stress_sign = StressSign.tension if stress == "stress" else StressSign.pressure
    if "not_converged" in dict(pairs).get("EFS_by", ""):
        frame.flaw = "its SCF loop is unconverged, as its EFS_by says"
    return frame


def _only_word(section: tuple[list[str], list[list[str]]]) -> str:
    (word,) = section[0] + [word for row in section[1] for word in row]
    return word
