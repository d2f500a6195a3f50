"""DMFTwDFT: its self-energy files, iteration log and input. Its runs are read, never started."""

import ast
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn

import msgspec
import numpy as np

from ..dmft.runs import GridSigma, History, Labels, Solve
from ..errors import InputError
from ..formats.sigma import Block, Setup, component_count
from ..formats.tables import listed_floats, parse_table
from ..storage.files import find_compressed, read_text
from ..structure import MAX_ATOMS
from ..units import Floats
from .text import finished_lines, head_of, read_input, read_sigma_text

_SIGMA = re.compile(r"\s*(#.*\n\s*)*?#\s*nom,\s*ncor_orb\s*=")
_LOG = re.compile(r"\s*(#.*\n\s*)*?#.*\bNd_latt\s+Nd_imp\b")
_DOUBLE_COUNTING = {1: "FLL with U - alpha", 2: "FLL with N - alpha", 3: "nominal"}


class _Input(msgspec.Struct):
    """What is needed of the table `p`. Each list has one entry per impurity."""

    cor_at: list[list[Annotated[str, msgspec.Meta(max_length=12)]]]
    cor_orb: list[list[list[str]]]
    U: list[float]
    J: list[float]
    nspin: Literal[1, 2] = 1
    atomnames: list[str] = []
    dc_type: int | None = None

    def __post_init__(self) -> None:
        if not 0 < len(self.cor_at) <= min(len(self.cor_orb), len(self.U), len(self.J)):
            raise ValueError("cor_orb, U and J need an entry for each of cor_at")
        if not 0 < sum(map(len, self.cor_at)) <= MAX_ATOMS:
            raise ValueError(f"cor_at must name 1 to {MAX_ATOMS} atoms")


def claims(path: Path) -> bool:
    """Say whether this is a DMFTwDFT run folder or one of its files."""
    if path.is_dir():
        names = ("INFO_ITER", "DMFT_mu.out", "sig.inp")
        return any(claims(file) for name in names if (file := _file(path, name)))
    head = head_of(path)
    return path.name in ("INFO_ITER", "DMFT_mu.out") or bool(_SIGMA.match(head) or _LOG.match(head))


def run_of(path: Path) -> Path | None:
    """Return the run whose final state `path` holds, or None for a file that stands alone."""
    if path.is_dir():
        return path
    final = path in (_file(path.parent, "sig.inp"), _file(path.parent, "DMFT_mu.out"))
    return path.parent if final and _file(path.parent, "INFO_ITER") else None


def read_setup(path: Path) -> Setup:
    """Return the problem that a run solved, which its self-energy file must be there to tell."""
    return read_sigma(path.parent if path == _file(path.parent, "INFO_ITER") else path).setup


def read_sigma(path: Path) -> GridSigma:
    """Return a folder's final self-energy, or that of the named file, in eV."""
    file = _source(path, "sig.inp")
    text = read_sigma_text(file)
    if not _SIGMA.match(text):
        raise InputError(file, "this is not a DMFTwDFT self-energy", "Name sig.inp or the run's folder")
    n_rows, n_components = map(int, _header(text, file, r"nom,\s*ncor_orb", 2))
    static_eV, double_counting_eV = (_header(text, file, key, n_components) for key in ("s_oo", "Vdc"))
    (kt_eV,) = _header(text, file, "T", 1)
    table = parse_table(text, file)
    omega_eV = table[:, 0]
    if omega_eV[0] <= 0:
        raise InputError(file, "this self-energy is on the real axis", "Use the run's Matsubara sig.inp")
    if table.shape != (n_rows, 1 + 2 * n_components):
        cause = "it has {} rows of {} numbers and its header implies {} of {}"
        raise InputError(
            file, cause.format(*table.shape, n_rows, 1 + 2 * n_components), "It is cut off; copy it again"
        )
    if not np.allclose(omega_eV, (2 * np.arange(n_rows) + 1) * np.pi * kt_eV, rtol=1e-5, atol=0):
        cause = f"its frequencies are not the Matsubara frequencies of its header's T = {kt_eV:g} eV"
        raise InputError(file, cause, "Use the file as DMFTwDFT wrote it")
    setup = _setup(file.parent, float(1 / kt_eV))
    if setup.blocks and component_count(setup.blocks) != n_components:
        cause = f"it has {n_components} components and the input beside it {component_count(setup.blocks)}"
        raise InputError(file, cause, "Restore the input that the run used, or move the file elsewhere")
    # Only the latest chemical potential is kept, so it says nothing of a numbered copy.
    mu_file = _file(file.parent, "DMFT_mu.out") if file == _file(file.parent, "sig.inp") else None
    return GridSigma(
        setup,
        omega_eV,
        (table[:, 1:].copy().view(complex) + static_eV).T,
        double_counting_eV=double_counting_eV,
        mu_eV=float(parse_table(read_input(mu_file), mu_file)[0, 0]) if mu_file else None,
    )


def read_history(path: Path) -> History:
    """Return the solves in `INFO_ITER`. They have occupancies only if there is one impurity."""
    if path.is_dir() and not _file(path, "INFO_ITER"):
        return History([])
    log = _source(run_of(path) or path, "INFO_ITER")
    given = _read_input(log.parent)
    impurities = given.cor_at if given else [[""]]
    # Only the first impurity is logged, and it cannot speak for the others.
    logged = len(impurities) == 1
    solves = [
        Solve(number, (row[3],) if logged else (), (row[2],) if logged else (), energy_eV=row[7])
        for number, row in enumerate(_rows(log), 1)
    ]
    times = _file(log.parent, "INFO_TIME") if log == _file(log.parent, "INFO_ITER") else None
    ended = times is not None and "Calculation Ends" in read_text(times)
    return History(solves, [log], n_sites=sum(map(len, impurities)), ended=ended, monte_carlo=True)


def read_labels(path: Path) -> Labels:
    """Return the last solve's total energy in eV per cell, with the Galitskii-Migdal one beside it."""
    log = _source(run_of(path) or path, "INFO_ITER")
    if not (rows := _rows(log)):
        raise InputError(log, "it holds no results", "Wait for the first solve")
    return Labels(
        None,
        rows[-1][7],
        "internal",
        forces_note="DMFTwDFT does not log forces",
        other_energies_eV={"galitskii_migdal": rows[-1][6]},
    )


def read_target(folder: Path) -> NoReturn:
    """Raise InputError: sigmelt writes no start for DMFTwDFT."""
    raise InputError(folder, "a start cannot be written for DMFTwDFT", "Use ABINIT, eDMFT or solid_dmft")


def open_job(folder: Path) -> NoReturn:
    """Raise InputError: sigmelt does not launch DMFTwDFT."""
    raise InputError(folder, "DMFTwDFT cannot be run from here", "Run it yourself, then use dmft-converged")


def _file(folder: Path, name: str) -> Path | None:
    # The launcher works in a subfolder of the one that the user prepares.
    return find_compressed(folder / "DMFT" / name) or find_compressed(folder / name)


def _source(path: Path, name: str) -> Path:
    """Return the file to read: the named one, or `name` in the named run."""
    folder = path.parent if path.name == "DMFT_mu.out" else path
    if not folder.is_dir():
        return path
    if file := _file(folder, name):
        return file
    raise InputError(folder, f"it holds no results: there is no {name}", "Name a run that has started")


def _header(text: str, file: Path, key: str, count: int) -> Floats:
    """Return the `count` numbers of one header line, which DMFTwDFT itself evaluates as Python."""
    if not (match := re.search(rf"^[ \t]*#\s*{key}\s*=([^#\n]*)", text, re.MULTILINE)):
        raise InputError(file, f"its header has no {key} line", "Use the file as DMFTwDFT wrote it")
    with suppress(ValueError):
        if len(values := listed_floats(match[1])) == count:
            return values
    line = text.count("\n", 0, match.end()) + 1
    raise InputError(f"{file}:{line}", f"expected {count} finite numbers", "Restore the header")


def _rows(log: Path) -> list[list[float]]:
    """Return the finished rows: two counters, n_lat, n_imp, two static terms, two energies, and more.

    The second energy is the solver's own. The first is computed from the mixed self-energy and so lags
    behind the solves: in LaNiO3 it moves by 7 eV while the second moves by 0.2.
    """
    text = "\n".join(finished_lines(log))
    if _SIGMA.match(text):
        raise InputError(log, "a self-energy holds no history", "Name INFO_ITER or the run's folder")
    if not re.search(r"^[ \t]*[^#\s]", text, re.MULTILINE):
        return []
    table = parse_table(text, log)
    if table.shape[1] < 8:
        raise InputError(log, f"its rows have {table.shape[1]} numbers, not 8 or more", "Name INFO_ITER")
    return [row.tolist() for row in table]


def _read_input(folder: Path) -> _Input | None:
    """Return the run's input, or None if it is absent or only running it would tell the layout."""
    file = _file(folder, "input.toml") or _file(folder, "INPUT.py")
    if file is None:
        return None
    text = read_input(file)
    try:
        table = tomllib.loads(text).get("p") if ".toml" in file.suffixes else _literal_table(text)
        if table is None:
            return None
        return msgspec.convert(table, _Input)
    except (ValueError, SyntaxError, RecursionError, MemoryError) as error:
        raise InputError(
            file, f"it cannot be read ({error})", "Restore the input that the run used"
        ) from None


def _literal_table(source: str) -> dict[str, Any] | None:
    """Return the entries of `p = {...}`; None unless they are plain values. Nothing is executed."""
    table = {}
    for statement in ast.parse(source).body:
        match statement:
            case ast.Assign([ast.Name("p")], ast.Dict(keys, values)):
                entries = list(zip(keys, values, strict=True))
            case ast.Assign([ast.Subscript(ast.Name("p"), key)], value):
                entries = [(key, value)]
            case _:
                continue
        for name, node in entries:
            if isinstance(name, ast.Constant) and name.value in _Input.__struct_fields__:
                try:
                    table[str(name.value)] = ast.literal_eval(node)
                except ValueError, TypeError:
                    return None
    return table if table.keys() >= {"cor_at", "cor_orb", "U", "J"} else None


def _setup(folder: Path, beta_per_eV: float) -> Setup:
    setup = Setup(code="dmftwdft", beta_per_eV=beta_per_eV, orbital_frame="local")
    if (given := _read_input(folder)) is None:
        return setup

    def place(atom: str) -> tuple[int, int]:
        """Atoms are named by element and count, such as Ni2, and the structure lists them in that order."""
        element = atom.rstrip("0123456789")
        return [*given.atomnames, element].index(element), int(atom[len(element) :] or 0)

    sites = sorted((atom for atoms in given.cor_at for atom in atoms), key=place)
    spins: list[Literal["up", "down"] | None] = ["up", "down"] if given.nspin == 2 else [None]
    blocks: list[Block] = []
    for atoms, groups, u_eV, j_eV in zip(given.cor_at, given.cor_orb, given.U, given.J, strict=False):
        # One column per impurity, then spin, then group of degenerate orbitals.
        groups = [group for group in groups if group]
        first = component_count(blocks) + 1
        orbitals = [name for group in groups for name in group]
        columns = np.array([first + n for n, group in enumerate(groups) for _ in group], int)
        blocks += [
            Block(
                atoms=[sites.index(atom)],
                orbitals=orbitals,
                components=np.diag(columns + s * len(groups)).tolist(),
                element=atom.rstrip("0123456789"),
                angular_momentum={"p": 1, "d": 2, "f": 3}.get(orbitals[0][:1]),
                spin=spin,
                U_eV=u_eV,
                J_eV=j_eV,
            )
            for atom in atoms
            for s, spin in enumerate(spins)
            if orbitals
        ]
    return msgspec.structs.replace(
        setup,
        blocks=blocks,
        spin_polarised=given.nspin == 2,
        double_counting=_DOUBLE_COUNTING.get(given.dc_type or 0),
    )
