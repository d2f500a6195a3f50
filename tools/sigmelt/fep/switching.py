"""Switching from the sampled potential to the target in steps, along the melting line of their mixtures.

Each step runs both phases at constant pressure under (1 − λ) U_sampled + λ U_target. Bennett's acceptance
ratio links it to the step before, and its own averages choose the next λ and the melting point there.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.calculators.calculator import BaseCalculator

from libsigio import cli
from libsigio.errors import InputError
from libsigio.labelled import Labelled
from libsigio.reading.label_keys import stress_matrix
from libsigio.storage.checkpoints import Checkpoint, read_checkpoint, write_checkpoint
from libsigio.storage.journal import exit_when_asked_to_stop
from libsigio.units import BOLTZMANN_EV_PER_K, GPA_EV_PER_A3, Floats
from sigmelt.md.barostat import Barostat
from sigmelt.md.cells import PHASES, Cell, slowest_msd, standard_cell
from sigmelt.md.dynamics import Conditions, State, Timing, advance
from sigmelt.md.material import atoms_with, reset_calculator
from sigmelt.md.simulation import BAROSTAT_TIME, BLOCK
from sigmelt.numerics.series import mean_difference
from sigmelt.potentials.engine import Engine, WholeCalculator
from sigmelt.potentials.labelling import failures_as_errors, free_energy_eV

from .bridge import Bridge, Withheld, gibbs_of_melting_kT, step_of
from .ensembles import Ensemble
from .estimators import Bennett, bennett

_FORMAT = "fep-switching/1"
# For one error a larger cell costs no more, and it neither melts nor freezes by chance.
_FEWEST_ATOMS = 400
# The spread of the work between two steps, in kT. A quarter of each one's frames then lie in the overlap.
_SPREAD_KT = 2.0
_MOST_STEPS = 80
_SHORTEST_STEP = 1e-4
# Independent frames in the overlap, of the 10 that are usual. With fewer, a step is halved.
_FEWEST_SHARED = 3
# In 1/ω of the Einstein frequency.
_TIME_STEP = 0.15
# The blocks of a step, of which the first are left out. A liquid runs on until its atoms have moved by their
# spacing. Before the first step, the copies of a frame forget each other for as long.
_FEWEST_BLOCKS = 40
_MOST_BLOCKS = 400
_EQUILIBRATION_SHARE = 0.2
# Successive forces differ little, so the energies are kept once in so many.
_THINNING = 4
_FRAMES_CHECKED = 5
# The largest change in ln of the solid's shape (from bcc to fcc it is 0.35), and of a volume in one step.
_LARGEST_SHEAR = 0.15
_LARGEST_EXPANSION = 0.5


# Given frames and the name of a phase, why they are not that phase.
type PhaseCheck = Callable[[Ensemble, str], list[str]]


class _Mixture(WholeCalculator):
    """(1 − coupling) times the first calculator plus coupling times the second. It logs what it computes."""

    implemented_properties = ["energy", "free_energy", "forces", "stress"]  # noqa: RUF012

    def __init__(self, ends: Sequence[BaseCalculator], coupling: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.ends = ends
        self.coupling = coupling
        # Both energies in eV, and the volume in Å³.
        self.log: list[list[float]] = []

    def _results(self, atoms: Atoms) -> dict[str, Any]:
        volume_A3 = atoms.cell.array.diagonal().prod()
        first, second = (self._response(end, atoms, volume_A3) for end in self.ends)
        self.log.append([first[0], second[0], volume_A3])
        energy_eV, forces, stress = (a + self.coupling * (b - a) for a, b in zip(first, second, strict=True))
        return {"energy": energy_eV, "free_energy": energy_eV, "forces": forces, "stress": stress}

    def _response(self, end: BaseCalculator, atoms: Atoms, volume_A3: float) -> tuple[Any, Any, Any]:
        """Return the energy, the forces and the stress, (3, 3)."""
        if self.log and isinstance(end, Engine):
            energy_eV, forces, virial_eV, _ = end.after_step(atoms)
            return energy_eV, forces, virial_eV / -volume_A3
        with failures_as_errors(end, "structure"):
            stress = stress_matrix(np.ravel(end.get_property("stress", atoms)))
            return free_energy_eV(end), end.get_property("forces"), stress


@dataclass(frozen=True)
class _Run:
    """One phase at one step."""

    # (n_samples, 3): the sampled and the target energy, and PV, of the whole cell in eV.
    samples_eV: np.ndarray
    end: State
    frequency_per_fs: float


@dataclass(frozen=True)
class _Window:
    """A state on the path, and its solid and liquid."""

    coupling: float
    kt_eV: float
    runs: list[_Run]

    @property
    def weights(self) -> Floats:
        """The factors that turn a sample into its enthalpy."""
        return np.array([1 - self.coupling, self.coupling, 1])

    def per_atom_eV(self, weights: Floats) -> list[Floats]:
        """Return that sum of each sample's parts, for the solid and the liquid."""
        return [run.samples_eV @ weights / len(run.end.cell) for run in self.runs]


@dataclass(frozen=True)
class _Saved(Checkpoint):
    windows: list[_Window]


@dataclass(frozen=True)
class Switching:
    """The sampled and the target calculator, and where to keep the finished steps."""

    ends: Sequence[BaseCalculator]
    seed: int
    checkpoint: Path | None
    identity: dict[str, str]

    def bridge(
        self, ensembles: Sequence[Ensemble], check: PhaseCheck, pressure: float, kt_eV: float
    ) -> Bridge:
        """Return the target's state near its melting point, or raise Withheld. The pressure is in eV/Å³.

        `ensembles` are the sampled potential's solid and liquid at its melting point, kT.
        """
        path = self.checkpoint
        starts = " ".join(ensemble.sampled[-1].structure_hash for ensemble in ensembles)
        identity = self.identity | {"frames": starts, "state": f"{pressure} {kt_eV}", "seed": str(self.seed)}
        walk = _Walk(self.ends, ensembles, check, pressure, self.seed)
        if path:
            exit_when_asked_to_stop()
        if path and path.exists():
            windows = read_checkpoint(path, _FORMAT, _Saved, identity).windows
        else:
            cli.say("one jump is too far, so both phases are switched to the target in steps")
            windows = [walk.first(kt_eV)]
        links = [_link(*pair) for pair in pairwise(windows)]
        sizes = [len(run.end.cell) for run in windows[0].runs]
        while windows[-1].coupling < 1:
            if path:
                write_checkpoint(path, _FORMAT, _Saved(identity, windows))
            window, link = walk.after(windows, gibbs_of_melting_kT(links, sizes)[0])
            windows.append(window)
            links.append(link)
            melts = f"where it melts near {window.kt_eV / BOLTZMANN_EV_PER_K:.0f} K"
            cli.say(f"step {len(links)} has come {window.coupling:.0%} of the way, {melts}")
        steps = []
        for done, window in enumerate(windows):
            gibbs_kT = gibbs_of_melting_kT(links[:done], sizes)
            steps.append(
                step_of(window.coupling, window.kt_eV, links[:done], gibbs_kT, _latent_eV(window)[0])
            )
        ends = _latent_eV(windows[0])[0], *_latent_eV(windows[-1])
        return Bridge("switching", steps, windows[-1].kt_eV, *gibbs_kT, *ends)


@dataclass(frozen=True)
class _Walk:
    """The simulations of each step. The given frames are the start, and show what each phase looks like."""

    ends: Sequence[BaseCalculator]
    ensembles: Sequence[Ensemble]
    check: PhaseCheck
    # In eV/Å³.
    pressure: float
    seed: int

    def first(self, kt_eV: float) -> _Window:
        """Return the window of the sampled potential."""
        starts = [_first_run(ensemble.sampled[-1], kt_eV) for ensemble in self.ensembles]
        return self._window(0.0, kt_eV, self._window(0.0, kt_eV, starts, 0).runs, 1)

    def after(self, windows: Sequence[_Window], gibbs_kT: float) -> tuple[_Window, list[Bennett]]:
        """Return the next window, and its link to the last, whose Gibbs energy of melting is `gibbs_kT`."""
        last = windows[-1]
        latent_eV, error_eV = _latent_eV(last)
        if not latent_eV > 5 * error_eV:
            raise Withheld(f"{_where(last.coupling, last.kt_eV)}, the phases have no latent heat")
        # Along the melting line d ln T / dλ = Δ⟨U_target − U_sampled⟩ / ΔH, by Gibbs and Duhem.
        gap = np.array([-1, 1, 0])
        slope = mean_difference(*last.per_atom_eV(gap))[0] / latent_eV
        rate_kT = max((run.samples_eV @ (gap - slope * last.weights)).std() for run in last.runs) / last.kt_eV
        # Equal steps for what is left, so that the last is no sliver.
        n_left = max(np.ceil((1 - last.coupling) * rate_kT / _SPREAD_KT), 1)
        while len(windows) < _MOST_STEPS and (step := (1 - last.coupling) / n_left) > _SHORTEST_STEP:
            coupling = 1.0 if n_left == 1 else float(last.coupling + step)
            kt_eV = float(last.kt_eV * np.exp(slope * step + gibbs_kT * last.kt_eV / latent_eV))
            window = self._window(coupling, kt_eV, last.runs, len(windows) + 1)
            link = _link(last, window)
            if min(phase.shared for phase in link) >= _FEWEST_SHARED:
                return window, link
            n_left *= 2
        raise Withheld(
            f"the potentials are too far apart: {_where(last.coupling, last.kt_eV)} no step is left"
        )

    def _window(self, coupling: float, kt_eV: float, starts: Sequence[_Run], number: int) -> _Window:
        try:
            runs = [self._run(coupling, kt_eV, *start, number) for start in enumerate(starts)]
        except InputError as error:
            raise Withheld(f"{_where(coupling, kt_eV)}, {error.cause}") from None
        except Withheld as withheld:
            raise Withheld(f"{_where(coupling, kt_eV)}, {'; '.join(withheld.args)}") from None
        return _Window(coupling, kt_eV, runs)

    def _run(self, coupling: float, kt_eV: float, phase: int, start: _Run, number: int) -> _Run:
        """Return the run of the solid (0) or the liquid (1), or raise Withheld if it does not stay that."""
        liquid = phase == 1
        rng = np.random.default_rng([self.seed, number, phase])
        barostat = Barostat.ISOTROPIC if liquid else Barostat.ANISOTROPIC
        conditions = Conditions(kt_eV / BOLTZMANN_EV_PER_K, barostat, self.pressure / GPA_EV_PER_A3)
        time_fs = 1 / start.frequency_per_fs
        barostat_eV_fs2 = kt_eV * (BAROSTAT_TIME * time_fs) ** 2
        timing = Timing(round(BLOCK / _TIME_STEP), _TIME_STEP * time_fs, BLOCK * time_fs, barostat_eV_fs2)
        mixture = _Mixture(self.ends, coupling)
        for end in self.ends:
            reset_calculator(end)
        state = start.end
        first = state.cell
        cells: list[Cell] = []
        while len(cells) < _FEWEST_BLOCKS or (liquid and slowest_msd(first, state.cell) <= 1):
            if len(cells) == _MOST_BLOCKS:
                raise Withheld("the liquid does not flow")
            state, means = advance(atoms_with(state.cell, mixture), state, conditions, timing, rng)
            cells.append(state.cell)
            if not abs(np.log(state.cell.extents_A / first.extents_A).sum()) < _LARGEST_EXPANSION:
                raise Withheld(f"the {PHASES[phase]} evaporates or collapses")
        self._check(phase, cells)
        samples = np.array(mixture.log[int(_EQUILIBRATION_SHARE * len(mixture.log)) :: _THINNING])
        return _Run(samples * [1, 1, self.pressure], state, float(means.frequency_per_fs))

    def _check(self, phase: int, cells: Sequence[Cell]) -> None:
        """Raise Withheld unless the cells pass the tests that the given frames of that phase have passed."""
        given = self.ensembles[phase]
        frames = [
            Labelled(cell.numbers, cell.vectors_A, cell.wrapped_A)
            for cell in cells[:: -len(cells) // _FRAMES_CHECKED]
        ]
        reasons = self.check(replace(given, sampled=frames), PHASES[phase])
        if phase == 0 and not reasons:
            strains = np.log(
                np.mean([c.extents_A for c in cells], axis=0) / _large(given.sampled[-1]).extents_A
            )
            if np.ptp(strains) > _LARGEST_SHEAR:
                reasons.append("the solid's cell takes another shape")
        if reasons:
            raise Withheld(*reasons)


def _where(coupling: float, kt_eV: float) -> str:
    return f"in switching, {coupling:.0%} of the way to the target and at {kt_eV / BOLTZMANN_EV_PER_K:.0f} K"


def _large(frame: Labelled) -> Cell:
    """Return the frame, doubled along its shortest edge until it is large enough."""
    cell = standard_cell(frame.cell_A, frame.positions_A, frame.numbers)
    while len(cell) < _FEWEST_ATOMS:
        repeats = 1 + np.eye(3, dtype=int)[cell.extents_A.round(3).argmin()]
        atoms = cell.atoms().repeat(repeats)
        cell = Cell(atoms.cell.array, atoms.positions, atoms.numbers)
    return cell


def _first_run(frame: Labelled, kt_eV: float) -> _Run:
    """Return a start with thermal momenta, and the frequency that the frame's forces show: ⟨F²/m⟩ = ω² kT."""
    cell = _large(frame)
    momenta = np.random.default_rng(0).normal(size=(len(cell), 3)) * np.sqrt(cell.masses * kt_eV)[:, None]
    momenta -= cell.masses[:, None] * momenta.sum(axis=0) / cell.masses.sum()
    acceleration = np.mean(np.square(np.asarray(frame.forces_eV_per_A)) / Cell.of(frame).masses[:, None])
    return _Run(np.empty((0, 3)), State(cell, momenta, np.zeros(3)), np.sqrt(acceleration / kt_eV) * units.fs)


def _latent_eV(window: _Window) -> tuple[float, float]:
    return mean_difference(*window.per_atom_eV(window.weights))


def _link(first: _Window, second: _Window) -> list[Bennett]:
    """Return each phase's change of G/kT."""
    work = second.weights / second.kt_eV - first.weights / first.kt_eV
    pairs = zip(first.runs, second.runs, strict=True)
    return [bennett(before.samples_eV @ work, -after.samples_eV @ work) for before, after in pairs]
