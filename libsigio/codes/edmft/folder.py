"""Which of eDMFT's files a path is, and where a run keeps each of them."""

import re
from contextlib import suppress
from pathlib import Path

from ...errors import InputError
from ...formats.tables import to_float
from ...storage.files import find_compressed
from ..text import head_of

SIGMA = "an eDMFT self-energy"
LOG = "eDMFT's iteration log"
STRUCT = "a WIEN2k structure"
SCF = "WIEN2k's log of energies and forces"
DYNAMIC = "an array of self-energies with no static part (s_oo)"

_BY_CONTENT = {
    SIGMA: r"\A\s*(#.*\n\s*)*?#[# ]*(s_oo *=|nf=)",
    LOG: r"^ *# +#\. *# +mu\b|^ *#\. *# +mu\b|^ *\d+ +\d+\. *\d+( +-?\d+\.\d{6}){9}",
    STRUCT: r"^LOCAL ROT MATRIX",
}
_BY_NAME = {
    SIGMA: r"sig\.inp.*|[sS]ig\.(out|average).*",
    LOG: r"info\.iterate",
    STRUCT: r".+\.struct",
    SCF: r".+\.scf",
    "eDMFT's file of settings": r"params\.dat",
    "eDMFT's list of correlated orbitals": r".+\.indmf(l|ldn|i)",
    "eDMFT's chemical potential": r"EF\.dat",
    "eDMFT's double counting": r"Edc\.dat",
    "a log of the programs that a job called": r".+\.dayfile|dmft_info\.out",
    "eDMFT's radial projector": r"projectorw\.dat",
    "one of eDMFT's working files": r"Eorb_imp\.dat|.+\.(in2c?|rotlm|scf2|Eimp\d+)",
}


def plain_name(path: Path) -> str:
    """Return the file's name without the suffix of a compression."""
    return re.sub(r"\.(gz|bz2|xz|zst)$", "", path.name)


def kind_of(path: Path) -> str | None:
    """Say in words what a file is, judging by how it starts and then by its name."""
    head = head_of(path)
    for kind, pattern in _BY_CONTENT.items():
        if re.search(pattern, head, re.M):
            return kind
    for kind, pattern in _BY_NAME.items():
        if re.fullmatch(pattern, plain_name(path)):
            return kind
    if path.suffix == ".npz" and _is_dynamic_part(path):
        return DYNAMIC
    return SIGMA if _starts_like_matsubara_table(head) else None


def _is_dynamic_part(path: Path) -> bool:
    import zipfile

    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as arrays:
        return set(arrays.namelist()) == {"id.npy", "omega.npy", "sigma.npy"}
    return False


def _starts_like_matsubara_table(head: str) -> bool:
    try:
        rows = [words for line in head.split("\n") if (words := line.partition("#")[0].split())]
        first, second = (list(map(to_float, words)) for words in rows[:2])
        return len(first) > 2 and len(first) % 2 == 1 and abs(second[0] / first[0] - 3) < 1e-3
    except ValueError, IndexError, ZeroDivisionError:
        return False


def claims(path: Path) -> bool:
    """Say whether this is an eDMFT run folder or one of its files."""
    if path.is_dir():
        return _holds_any(path, "sig.inp", "info.iterate", "params.dat") or any(path.glob("*.indmfl"))
    return path.is_file() and kind_of(path) is not None


def _holds_any(folder: Path, *names: str) -> bool:
    return any(find_compressed(folder / name) for name in names)


def run_of(path: Path) -> Path | None:
    """Return the run whose final state `path` holds, or None for a file that stands alone."""
    if not path.is_dir() and plain_name(path) != "sig.inp":
        return None
    folder = folder_of(path)
    return (
        folder if _holds_any(folder, "info.iterate", "params.dat") or any(folder.glob("*.struct")) else None
    )


def folder_of(path: Path) -> Path:
    """Return `path` if it is a folder, and otherwise the folder that holds it."""
    return path if path.is_dir() else path.parent


def wrong_kind(path: Path, wanted: str) -> InputError:
    """Return the error for a file that does not hold what is `wanted`, saying what it is instead."""
    kind = kind_of(path) or "not one of eDMFT's files"
    if kind == DYNAMIC:
        return InputError(path, f"this is {kind}", "To train on it: sig-encode STRUCTURES --dynamic FILE")
    return InputError(path, f"this is {kind}, it holds no {wanted}", "Name the folder of an eDMFT run")


def case_file(folder: Path, extension: str) -> Path | None:
    """Return `case.<extension>`, if it exists. The case need not be named after the folder."""
    for telling in ("indmfl", "struct"):
        if cases := sorted(path.stem for path in folder.glob(f"[!.]*.{telling}")):
            break
    else:
        return None
    for narrower in ([c for c in cases if (folder / f"{c}.struct").exists()], [folder.resolve().name]):
        cases = [case for case in cases if case in narrower] or cases
    if len(cases) > 1:
        cause = f"it has {len(cases)} .{telling} files, and none is named after the folder"
        raise InputError(folder, cause, "Move away those that do not belong to the run")
    path = find_compressed(folder / f"{cases[0]}.{extension}")
    # WIEN2k leaves empty files under most of its names.
    return path if path and path.stat().st_size else None


def saved_sigmas(folder: Path) -> list[Path]:
    """Return the copies `sig.inp.N.M`, oldest first. A restart counts from 1 again, so time decides."""
    found = [
        (path.stat().st_mtime_ns, int(match[1]), int(match[2]), path)
        for path in folder.glob("sig.inp.*")
        if (match := re.fullmatch(r"sig\.inp\.(\d+)\.(\d+)", plain_name(path)))
    ]
    return [entry[-1] for entry in sorted(found)]
