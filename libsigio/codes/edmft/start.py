"""Turning a start into `sig.inp`, `params.dat` and `EF.dat` for a prepared folder."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...dmft.runs import Files, Start, Target
from ...errors import InputError
from ...formats.sigma import LEAST_SPLITTING_EV, splittings_eV
from ...legendre import matsubara_eV
from ...storage.files import STATE_FOLDER, find_compressed
from ...units import Floats
from .folder import saved_sigmas
from .layout import Layout, find_layout
from .params import Params, need_params
from .problem import describe
from .sigfile import PROJECTED_OUT_EV, SigFile, format_sig_inp, read_sig_file, standard_length

_TOOL = "sig-init"
_CHARGE_STEPS = 100  # an upper limit: the tolerances cc and ec end each cycle sooner
# EF.dat can hold no comment. Its first line here is what a start wrote, and the rest what that replaced.
_MU_RECORD = f"{STATE_FOLDER}/EF.dat.start"


def read_target(folder: Path) -> Target:
    """Describe a prepared folder. One whose job has started is refused."""
    log = find_compressed(folder / "info.iterate")
    if signs := [log] if log and log.stat().st_size else saved_sigmas(folder):
        cause = f"its job has started (there is {signs[0].name}), so it is left alone"
        raise InputError(folder, cause, "Prepare a fresh folder for the new start")
    params = need_params(folder).undone(_TOOL)
    layout = find_layout(folder)
    if layout is None:
        raise InputError(folder, "it has no case.indmfl", "Prepare the run with init_dmft.py first")
    if not layout.matsubara:
        raise InputError(layout.path, "the run is set up on the real axis", "Start its second line with 1")
    if (beta_per_eV := params.beta_per_eV) is None:
        raise InputError(params.path, "iparams0 has no beta", "Add it")
    existing = None
    with suppress(InputError, FileNotFoundError):  # a file that does not fit is simply replaced
        existing = read_sig_file(folder / "sig.inp", layout)
    prepared = _Prepared(folder, layout, params, existing, _grid(beta_per_eV, params, existing))
    nominal_eV = prepared.nominal_eV() if params.scheme == "nominal" else None
    counted_eV = existing.double_counting_eV if nominal_eV is None and existing else nominal_eV
    setup = describe(folder, layout, params)
    # The file that is there holds the seed of szero.py -m, or a start that has followed it.
    splittings = splittings_eV(existing.sigma_eV[:, -1].real, setup.blocks) if existing else {}
    spins = {atom: int(np.sign(eV)) for atom, eV in splittings.items() if abs(eV) > LEAST_SPLITTING_EV}
    return Target(setup, prepared.omega_eV, prepared.files, counted_eV, nominal_eV is not None, spins)


def _grid(beta_per_eV: float, params: Params, existing: SigFile | None) -> Floats:
    # The lattice step takes `nom` rows and thins the rest, dividing by zero if exactly one is left.
    sampled = params.number(0, "nom") or 0
    if (
        existing
        and abs(existing.beta_per_eV / beta_per_eV - 1) < 1e-6
        and len(existing.omega_eV) > sampled + 1
    ):
        return existing.omega_eV
    length = max(standard_length(beta_per_eV), 3)
    return matsubara_eV(beta_per_eV, length + (length == sampled + 1))


@dataclass(frozen=True)
class _Prepared:
    folder: Path
    layout: Layout
    params: Params  # as the user wrote them
    existing: SigFile | None
    omega_eV: Floats

    def files(self, start: Start | None, relax: bool) -> tuple[Files, list[str]]:
        notes: list[str] = []
        files: Files = {
            "sig.inp": self._sig_inp(start, notes),
            "params.dat": self._params_dat(relax and start is not None, notes),
        }
        return files | self._mu_files(start, notes), notes

    def nominal_eV(self) -> Floats | None:
        """Return the nominal double counting per component, as eDMFT works it out after each solve."""
        diagonal = {entry for block in self.layout.blocks for entry in block.sigind.diagonal().tolist()}
        values: dict[int, float] = {}
        for k, entries in enumerate(self.layout.impurities):
            U, J, nf0 = (self.params.number(k, *keys) for keys in (("Ud", "U"), ("Jd", "J"), ("nf0",)))
            if U is None or J is None or nf0 is None:
                return None
            shifts = dict(zip(sorted(entries), self.params.numbers(k, "dDC"), strict=False))
            level = U * (nf0 - 0.5) - J * (nf0 - 1) / 2
            values |= {entry: level * (entry in diagonal) + shifts.get(entry, 0) for entry in entries}
        return np.array([values[entry] for entry in self.layout.entries])

    def _cold_header(self, notes: list[str]) -> Floats:
        """Return s_oo and Edc per component, as `szero.py` sets them."""
        counted_eV = self.nominal_eV()
        if counted_eV is None and self.existing:
            counted_eV = self.existing.double_counting_eV
        if counted_eV is None:
            cause = "a cold start needs U, J and nf0 for every impurity"
            raise InputError(self.params.path, cause, "Add them to each iparams")
        splitting_eV = np.zeros_like(counted_eV)
        if any(block.spin for block in self.layout.blocks):
            # A cold file that is already there holds the user's seed for the magnetic order.
            old = self.existing
            if old and old.double_counting_eV is not None and not old.sigma_eV.imag.any():
                splitting_eV = old.sigma_eV[:, -1].real - old.double_counting_eV
            if not splitting_eV.any():
                notes.append("the two spins start equal; szero.py -m splits them to seed magnetic order")
        return np.array([counted_eV + splitting_eV, counted_eV])

    def _sig_inp(self, start: Start | None, notes: list[str]) -> bytes:
        entries = np.array(self.layout.entries) - 1
        if start is None:
            values_eV = self._cold_header(notes)
            dynamic_eV = np.zeros((len(entries), len(self.omega_eV)), complex)
        else:
            values_eV = np.array([start.sigma_eV[:, -1].real, start.double_counting_eV])
            dynamic_eV = start.sigma_eV - values_eV[0, :, None]
        if not (np.isfinite(values_eV).all() and np.isfinite(dynamic_eV).all()):
            raise InputError(self.folder, "the start is not finite", "Check the record that it came from")
        # Static shifts and projected-out orbitals are settings of the run, which only the header holds.
        old_eV = self.existing.header_eV if self.existing else None
        n_entries = max(int(abs(block.sigind).max()) for block in self.layout.blocks)
        header_eV: Floats = np.zeros((2, n_entries))
        if old_eV is not None and old_eV.shape[1] >= n_entries:
            header_eV = old_eV.copy()
        elif n_entries > len(entries):
            notes.append("the static shifts are zero, since the folder had no sig.inp to take them from")
        kept = header_eV[1, entries] > PROJECTED_OUT_EV
        header_eV[:, entries[kept]] = values_eV[:, kept]
        dynamic_eV[~kept] = 0
        return format_sig_inp(self.omega_eV, dynamic_eV, header_eV)

    def _params_dat(self, relax: bool, notes: list[str]) -> bytes:
        params = self.params
        if relax and params.count("finish") < 2:
            notes.append("the density is not relaxed first: with finish below 2 that would leave no solve")
            relax = False
        if relax and params.count("max_lda_iterations") == 0:
            notes.append("the run is one-shot (max_lda_iterations = 0), so the density is not relaxed")
            relax = False
        changes: dict[str, int] = {} if bool(params.count("GoodGuess")) == relax else {"GoodGuess": relax}
        if relax:
            notes.append(f"GoodGuess spends the first of {params.count('finish')} cycles on the density")
            if "max_dmft_iterations" not in params.values:
                changes["max_dmft_iterations"] = 1  # or GoodGuess solves twice in the next cycle
            if params.count("max_lda_iterations") < 2:
                changes["max_lda_iterations"] = _CHARGE_STEPS
                notes.append(f"max_lda_iterations is raised to {_CHARGE_STEPS}: one step relaxes no density")
        return params.edited(changes, _TOOL)

    def _mu_files(self, start: Start | None, notes: list[str]) -> Files:
        """Return EF.dat, last, with the record that lets a later start take it back."""
        present, record = (
            path.read_bytes() if (path := self.folder / name).is_file() else b""
            for name in ("EF.dat", _MU_RECORD)
        )
        written, newline, replaced = record.partition(b"\n")
        ours = bool(record) and present == written + newline
        users = replaced if ours else present
        if start and start.mu_eV is not None:
            if not (reason := self._reason_against_mu()):
                line = f"{start.mu_eV:.12f}\n".encode()
                return {_MU_RECORD: line + users, "EF.dat": line}
            notes.append(f"the start's chemical potential is not written: {reason}")
        elif users:
            notes.append("the folder's own EF.dat gives the first chemical potential")
        return {"EF.dat": users or None} if ours else {}

    def _reason_against_mu(self) -> str | None:
        if self.params.count("recomputeEF") == 0:
            return "with recomputeEF = 0 it would never be corrected"
        if self.layout.window == (0, 0):
            return f"eDMFT would choose the band window, still 0 0 in {self.layout.path.name}, around it"
        if abs(self.layout.projector) >= 4 and not (self.folder / "projectorw.dat").is_file():
            return "eDMFT would build the missing projectorw.dat at it; run init_proj.py first"
        return None
