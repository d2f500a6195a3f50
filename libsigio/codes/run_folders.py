"""Finding the outputs in a tree of run folders."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..errors import InputError
from ..reading.raw_frames import head_of
from ..storage.files import display_name
from .frame_formats import is_dft_output
from .vasp import outcar

_PACKED = r"(\.(gz|bz2|xz|zst))?"
_DATA_SET = re.compile(rf".*\.((ext)?xyz|cfg|db|traj|jsonl?|dump|lammpstrj){_PACKED}", re.IGNORECASE)
# An output can have any name, but opening these too would take most of the time on a network disk.
_NO_OUTPUT = re.compile(
    r"((IN|POS|CONT|POT|CHG|WAVE|DOS|XDAT|PRO|ELF)CAR|KPOINTS|OSZICAR|CHG|EIGENVAL|IBZKPT|PCDAT|REPORT|LOCPOT"
    rf"|AECCAR\d|.*_(WFK|DEN|EIG|DDB)|.*\.(in|pwi|abi|upf|UPF|nc|h5|hdf5|py|sh|md|png|pdf|wfc\d*|mix\d*)){_PACKED}"
)
# One of these that is empty or damaged must not be passed over in silence.
_OUTPUT = re.compile(rf"(OUTCAR|vasprun\.xml|.*\.(pwo|abo)){_PACKED}")


def files_under(root: Path) -> Iterator[tuple[Path, str | None]]:
    """Yield the DFT outputs, each with its start if that could be read; if there are none, the data sets.

    Data sets among run folders are mostly made from those runs, or are their inputs.
    """
    data_sets: list[Path] = []
    has_outputs = False
    for folder, names in _folders(root):
        if names is None:
            yield folder, None
            continue
        others = [name for name in names if not _NO_OUTPUT.fullmatch(name)]
        heads: dict[str, str | None] = {}
        outcars = set()
        # Of a run's two outputs, only the OUTCAR has the magnetic moments.
        for name in sorted(others, key=lambda name: "vasprun" in name.lower()):
            if _DATA_SET.fullmatch(name):
                data_sets.append(folder / name)
            elif not ("vasprun" in name.lower() and _run_name(name) in outcars):
                head = heads[name] = _head_if_readable(folder / name)
                if head and outcar.claims(head):
                    outcars.add(_run_name(name))
        for name, head in heads.items():
            if _OUTPUT.fullmatch(name) or (head and is_dft_output(head)):
                has_outputs = True
                yield folder / name, head
    # Most JSON files hold no structures.
    data_sets = [] if has_outputs else [p for p in data_sets if ".json" not in p.name or _has_a_cell(p)]
    if not has_outputs and not data_sets:
        remedy = "Give a folder with outputs of VASP, pw.x or ABINIT, or name the files"
        raise InputError(display_name(root), "no DFT output or data set was found in it", remedy)
    yield from ((path, None) for path in data_sets)


def _head_if_readable(path: Path) -> str | None:
    try:
        return head_of(path)
    except OSError:
        return None


def _has_a_cell(path: Path) -> bool:
    return bool(re.search('"(matrix|cell)"', _head_if_readable(path) or '"cell"'))


def _run_name(name: str) -> str:
    """Return what tells OUTCAR.2 and vasprun.2.xml.gz from the other runs in their folder."""
    return re.sub(rf"outcar|vasprun|\.xml|{_PACKED}$|[._-]", "", name.lower())


def _folders(root: Path) -> Iterator[tuple[Path, list[str] | None]]:
    """Yield each folder once, with its files if it can be listed, in the order of their numbers."""
    seen = set()
    waiting = [root]
    while waiting:
        folder = waiting.pop()
        try:
            status = folder.stat()
            if (identity := (status.st_dev, status.st_ino)) in seen:
                continue
            seen.add(identity)
            with os.scandir(folder) as found:
                entries = sorted((e for e in found if not e.name.startswith(".")), key=_natural_order)
        except OSError:
            yield folder, None
            continue
        yield folder, [entry.name for entry in entries if entry.is_file()]
        waiting += [folder / entry.name for entry in reversed(entries) if entry.is_dir()]


def _natural_order(entry: os.DirEntry[str]) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), entry.name), entry.name
