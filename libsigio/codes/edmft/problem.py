"""What a run solves, and its self-energy, put together from the run's files."""

import re
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ...dmft.orbitals import REAL_HARMONICS, real_from_complex
from ...dmft.runs import GridSigma
from ...errors import InputError
from ...formats.sigma import Block, Setup
from ...formats.tables import to_float
from ...state import BETA_TOLERANCE
from ...storage.files import find_compressed
from ...units import Floats, Ints
from ..text import read_input
from ..wien2k import Crystal, read_struct
from .dft import dft_settings
from .folder import SCF, SIGMA, STRUCT, case_file, folder_of, kind_of, plain_name, wrong_kind
from .layout import Cix, Layout, Shell, find_layout
from .params import Params, find_params
from .sigfile import bare_setup, read_sig_file


def read_setup(path: Path) -> Setup:
    """Return the problem that a run folder, or one of its files, describes."""
    kind = None if path.is_dir() else kind_of(path)
    if kind == SIGMA:
        return read_sigma(path).setup
    folder = folder_of(path)
    if kind in (STRUCT, SCF) and not path.with_suffix(".indmfl").exists():
        if kind == SCF:
            raise wrong_kind(path, "DMFT settings")
        return replace(bare_setup(None), structure=read_struct(path).structure)
    params = find_params(folder)
    if not (params and params.beta_per_eV) and find_compressed(folder / "sig.inp"):
        return read_sigma(folder).setup
    return describe(folder, find_layout(folder), params)


def read_sigma(path: Path) -> GridSigma:
    """Return a folder's final self-energy, or that of the named file, in eV."""
    folder = folder_of(path)
    if path.is_dir():
        if not (final := find_compressed(folder / "sig.inp")):
            raise InputError(folder, "it has no sig.inp, so no results", "Run the job first")
        path = final
    elif kind_of(path) != SIGMA:
        raise wrong_kind(path, "self-energy")
    # The solver's own files have one impurity's columns, and any other name may have come from anywhere.
    if not path.name.startswith(("sig.inp", "Sig.average")):
        found = read_sig_file(path)
        return GridSigma(
            bare_setup(found.beta_per_eV), found.omega_eV, found.sigma_eV, 0, found.double_counting_eV
        )
    layout = find_layout(folder)
    found = read_sig_file(path, layout)
    setup = describe(folder, layout, find_params(folder))
    if setup.beta_per_eV and abs(found.beta_per_eV / setup.beta_per_eV - 1) > BETA_TOLERANCE:
        cause = f"its frequencies have beta = {found.beta_per_eV:g} and params.dat has {setup.beta_per_eV:g}"
        raise InputError(path, cause, "The lattice and the solver must have one temperature; correct either")
    setup.beta_per_eV = found.beta_per_eV
    mu_eV = read_mu_eV(folder) if plain_name(path) == "sig.inp" else None
    return GridSigma(setup, found.omega_eV, found.sigma_eV, 0, found.double_counting_eV, mu_eV)


def read_mu_eV(folder: Path) -> float | None:
    """Return the chemical potential in `EF.dat`, or None without that file."""
    if not (path := find_compressed(folder / "EF.dat")):
        return None
    try:
        return to_float(re.sub("#.*", "", read_input(path)))
    except ValueError:
        raise InputError(path, "it does not hold exactly one finite number", "Correct or remove it") from None


def describe(folder: Path, layout: Layout | None, params: Params | None) -> Setup:
    """Return the setup that a folder's input files give, at the temperature of `params.dat`."""
    setup = bare_setup(params.beta_per_eV if params else None)
    crystal = read_struct(path) if (path := case_file(folder, "struct")) else None
    setup.structure = crystal.structure if crystal else None
    setup.dft = dft_settings(crystal) if crystal else None
    if layout:
        if crystal and layout.atoms[-1] >= len(crystal.kinds):
            cause = f"it names atom {layout.atoms[-1] + 1}, and {crystal.path.name} has {len(crystal.kinds)}"
            raise InputError(layout.path, cause, "Use the files of one run")
        setup.blocks = [_block(cix, layout, crystal, params) for cix in layout.blocks]
        setup.spin_polarised = any(cix.spin for cix in layout.blocks)
        setup.subspace = f"projector {layout.projector}"
    if params:
        impurities = range(len(layout.impurities) if layout else 1)
        forms = {str(form).strip("'\"").lower() for k in impurities if (form := params.entry(k, "CoulombF"))}
        setup.interaction = ",".join(sorted(forms)) or None
        setup.double_counting = params.scheme
        if params.scheme == "nominal" and (nf0 := {n for k in impurities for n in params.numbers(k, "nf0")}):
            setup.double_counting += " nf0=" + ",".join(f"{n:g}" for n in sorted(nf0))
    return setup


def _block(cix: Cix, layout: Layout, crystal: Crystal | None, params: Params | None) -> Block:
    rows = np.flatnonzero((cix.sigind > 0).any(axis=1))
    sigind = cix.sigind[np.ix_(rows, rows)]
    atoms = list(dict.fromkeys(shell.atom for shell in cix.shells))
    elements = {crystal.structure.symbols[atom] for atom in atoms} if crystal else set()
    momenta = {shell.angular_momentum for shell in cix.shells}
    harmonics = _real_harmonics(cix, rows)
    # Without the struct file the local axes are unknown, and harmonics mean nothing without axes.
    axes = _axes(cix.shells[0], crystal) if crystal and len(cix.shells) == 1 else None
    impurity = layout.impurity_of(min(cix.entries))
    return Block(
        atoms=atoms if crystal else [layout.atoms.index(atom) for atom in atoms],
        orbitals=_labels(cix, rows, harmonics),
        components=np.where(sigind > 0, np.searchsorted(layout.entries, sigind) + 1, 0).tolist(),
        element=elements.pop() if len(elements) == 1 else None,
        angular_momentum=momenta.pop() if len(momenta) == 1 else None,
        spin=cix.spin,
        harmonics=None if harmonics is None or axes is None else harmonics.tolist(),
        axes=None if axes is None else axes.tolist(),
        U_eV=params.number(impurity, "U") if params else None,
        J_eV=params.number(impurity, "J") if params else None,
    )


def _axes(shell: Shell, crystal: Crystal) -> Floats:
    first_axes = crystal.local_axes[crystal.kinds[shell.atom]] if shell.axes is None else shell.axes
    # The nearest orthogonal matrix, since the files keep only seven or eight digits.
    left, _, right = np.linalg.svd(first_axes @ crystal.rotation(shell.atom).T)
    return np.asarray((left @ right).round(14) + 0.0)


def _real_harmonics(cix: Cix, rows: Ints) -> Floats | None:
    momentum = cix.shells[0].angular_momentum
    if len(cix.shells) > 1 or len(cix.sigind) != 2 * momentum + 1:
        return None
    orbitals = cix.transformation[rows] @ real_from_complex(momentum).conj().T
    # An orbital's phase drops out of the diagonal, but not of the elements off it.
    if np.count_nonzero(cix.sigind) == np.count_nonzero(cix.sigind.diagonal()):
        orbitals *= np.exp(-0.5j * np.angle((orbitals**2).sum(axis=1, keepdims=True)))
    if not np.allclose(orbitals.real @ orbitals.real.T, np.eye(len(rows)), atol=1e-4):
        return None
    return np.asarray((orbitals.real / np.linalg.norm(orbitals.real, axis=1, keepdims=True)).round(14) + 0.0)


def _labels(cix: Cix, rows: Ints, harmonics: Floats | None) -> list[str]:
    """Name each orbital. The file labels components, of which several orbitals may share one."""
    legends = dict(zip(np.unique(abs(cix.sigind[cix.sigind != 0])).tolist(), cix.legends, strict=False))
    labels = [legends.get(cix.sigind[row, row], f"orbital {row + 1}") for row in rows]
    if harmonics is not None:
        for index, m in np.argwhere(abs(harmonics) > 1 - 1e-6):
            labels[index] = REAL_HARMONICS[cix.shells[0].angular_momentum][m]
    return labels
