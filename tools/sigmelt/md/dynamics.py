"""ASE's velocity Verlet, with a Langevin bath and a piston around it.

ASE's own constant-enthalpy integrator frees the shears too, which a slab of liquid does not resist.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np
from ase import Atoms, units
from ase.constraints import FixAtoms
from ase.md.verlet import VelocityVerlet

from libsigio.units import BOLTZMANN_EV_PER_K, GPA_EV_PER_A3, Floats, Ints
from sigmelt.numerics.jit import kernel
from sigmelt.potentials.labelling import free_energy_eV

from .cells import Cell

_STEPS_PER_BATH = 5


class Piston(Enum):
    """What follows the pressure: nothing, the volume, the three lengths each, or only their ratios."""

    FIXED, VOLUME, LENGTHS, SHAPE = range(4)

    @property
    def projection(self) -> Floats:
        return [np.zeros((3, 3)), np.full((3, 3), 1 / 3), np.eye(3), np.eye(3) - 1 / 3][self.value]


@dataclass(frozen=True)
class Conditions:
    """With no temperature there is no bath, and energy or enthalpy is conserved."""

    temperature_K: float | None = None
    piston: Piston = Piston.FIXED
    pressure_GPa: float = 0.0
    # Without a bath: first scale the momenta so that the conserved quantity has this value.
    held_eV_per_atom: float | None = None
    frozen: Ints | None = None
    # None leaves it to the caller, who follows the vibrations.
    step_fs: float | None = None


@dataclass(frozen=True)
class State:
    cell: Cell
    momenta: np.ndarray  # (n_atoms, 3), in ASE's units
    strain_rates: np.ndarray  # (3,), in ASE's units

    @classmethod
    def at_rest(cls, cell: Cell) -> State:
        return cls(cell, np.zeros((len(cell), 3)), np.zeros(3))


class Pace(NamedTuple):
    steps: int
    step_fs: float
    bath_fs: float
    # The piston's mass per degree of freedom.
    piston_eV_fs2: float


class Means(NamedTuple):
    """Averages over a block of steps. Energies are per atom."""

    temperature_K: float
    potential_eV: float
    # Kinetic and potential energy; with a piston, also its own and PV.
    conserved_eV: float
    # What that gained from the block's start to its end.
    gain_eV: float
    # Angular, from the mean square force.
    frequency_per_fs: float
    pressures_GPa: Floats  # (3,), along x, y and z, with the kinetic part
    # Vibrations largely cancel in these positions.
    cell: Cell


def advance(
    atoms: Atoms,
    state: State,
    conditions: Conditions,
    pace: Pace,
    rng: np.random.Generator,
    each_step: Callable[[], None] = lambda: None,
) -> tuple[State, Means]:
    """Run one block. `atoms` has the state's geometry, one element and a calculator; it is changed."""
    system = _System(atoms, state, conditions, pace)
    if conditions.temperature_K and not state.momenta.any():
        # Half of it goes into the potential energy of a perfect lattice.
        system.bathe(2 * conditions.temperature_K, np.inf, rng)
    if conditions.held_eV_per_atom is not None:
        system.hold(conditions.held_eV_per_atom * len(atoms))
    start_eV = system.conserved_eV
    sums = np.zeros(7)
    positions_A = np.zeros_like(atoms.positions)
    stretches = []
    for step in range(pace.steps):
        each_step()
        if step % _STEPS_PER_BATH == 0:
            if conditions.temperature_K:
                elapsed_fs = min(_STEPS_PER_BATH, pace.steps - step) * pace.step_fs
                system.bathe(conditions.temperature_K, elapsed_fs / pace.bath_fs, rng)
            positions_A += atoms.positions
            stretches.append(atoms.cell.array.diagonal() / state.cell.extents_A)
        system.step()
        sums += system.readings()
    kt_eV, potential_eV, conserved_eV, acceleration, *pressures = sums / pace.steps
    means = Means(
        kt_eV / BOLTZMANN_EV_PER_K,
        potential_eV / len(atoms),
        conserved_eV / len(atoms),
        (system.conserved_eV - start_eV) / len(atoms),
        np.sqrt(acceleration / kt_eV) * units.fs,
        np.array(pressures) / GPA_EV_PER_A3,
        Cell(state.cell.vectors_A * np.mean(stretches, axis=0), positions_A / len(stretches)),
    )
    end = Cell(atoms.cell.array.copy(), atoms.get_positions())
    return State(end, atoms.get_momenta(), system.rates), means


class _System:
    """The equations of Martyna, Tobias and Klein (1994) for three lengths, in a time-reversible splitting."""

    def __init__(self, atoms: Atoms, state: State, conditions: Conditions, pace: Pace) -> None:
        self.atoms = atoms
        self.dt = pace.step_fs * units.fs
        self.mass = float(atoms.get_masses()[0])
        if conditions.frozen is not None:
            atoms.set_constraint(FixAtoms(conditions.frozen))
        atoms.set_momenta(state.momenta.copy())
        self.verlet = VelocityVerlet(atoms, self.dt)
        # Where no atom is frozen, the centre of mass is.
        self.freedoms = 3 * (len(atoms) - (1 if conditions.frozen is None else len(conditions.frozen)))
        self.free = conditions.piston.projection
        self.has_piston = conditions.piston is not Piston.FIXED
        self.pressure = conditions.pressure_GPa * GPA_EV_PER_A3 * self.has_piston
        self.inertia = pace.piston_eV_fs2 * units.fs**2 * self.freedoms
        self.rates = self.free @ state.strain_rates
        self._read(atoms.get_forces(), 1.0)

    def _read(self, forces: Floats, slowing: Floats | float) -> None:
        # The forces have just been computed, so the calculator need not compare the atoms again.
        calculator = self.atoms.calc
        self.forces, self.volume = np.asarray(forces, float), self.atoms.cell.array.diagonal().prod()
        self.potential_eV = free_energy_eV(calculator)
        stress = np.asarray(calculator.get_property("stress"), float)
        self.virials_eV = -self.volume * (stress.diagonal() if stress.ndim == 2 else stress[:3])
        self.acceleration = float(_scaled_squares(self.forces, np.ones(3)).sum()) / self.mass / self.freedoms
        self._scale_momenta(slowing)

    def _scale_momenta(self, factors: Floats | float) -> None:
        self.twice_kinetic_eV = (
            _scaled_squares(self.atoms.arrays["momenta"], factors * np.ones(3)) / self.mass
        )

    @property
    def conserved_eV(self) -> float:
        twice_eV = self.twice_kinetic_eV.sum() + self.inertia * self.rates @ self.rates
        return float(twice_eV / 2 + self.potential_eV + self.pressure * self.volume)

    @property
    def _shortfall_eV(self) -> float:
        """Verlet's momenta are colder than the ensemble that it samples, by kT (ω dt)² / 6."""
        return float(self.acceleration * self.dt**2 / 6)

    def readings(self) -> list[float]:
        kt_eV = self.twice_kinetic_eV.sum() / self.freedoms + self._shortfall_eV
        pressures = (self.twice_kinetic_eV + self.virials_eV) / self.volume
        return [kt_eV, self.potential_eV, self.conserved_eV, self.acceleration, *pressures]

    def hold(self, conserved_eV: float) -> None:
        share = 1 + 2 * (conserved_eV - self.conserved_eV) / self.twice_kinetic_eV.sum()
        self._scale_momenta(np.sqrt(max(share, 0.25)))

    def bathe(self, temperature_K: float, damping: float, rng: np.random.Generator) -> None:
        kt_eV = BOLTZMANN_EV_PER_K * temperature_K
        kept = np.exp(-damping)
        kick = np.sqrt((1 - kept**2) * max(kt_eV - self._shortfall_eV, kt_eV / 2))
        noise = rng.standard_normal(self.forces.shape)
        momenta = kept * self.atoms.arrays["momenta"] + kick * np.sqrt(self.mass) * noise
        self.atoms.set_momenta(momenta if self.atoms.constraints else momenta - momenta.mean(axis=0))
        self.rates = kept * self.rates + kick / np.sqrt(self.inertia) * self.free @ rng.standard_normal(3)
        self._scale_momenta(1.0)

    def step(self) -> None:
        if not self.has_piston:
            self._read(self.verlet.step(self.forces), 1.0)
            return
        self._push_piston()
        growth = np.exp(self.rates * self.dt / 2)
        slowing = np.exp(-(self.rates + self.rates.sum() / self.freedoms) * self.dt / 2)
        arrays = self.atoms.arrays
        _stretch(arrays["positions"], arrays["momenta"], self.forces, growth, slowing, self.dt, self.mass)
        self.atoms.cell.array *= growth**2
        self._read(self.verlet.step(self.forces), slowing)
        self._push_piston()

    def _push_piston(self) -> None:
        excess_eV = self.twice_kinetic_eV + self.virials_eV - self.pressure * self.volume
        excess_eV += self.twice_kinetic_eV.sum() / self.freedoms
        self.rates = self.rates + self.free @ excess_eV * (self.dt / 2 / self.inertia)


@kernel
def _scaled_squares(vectors: Floats, factors: Floats) -> Floats:
    """Scale each axis in place, and return its sum of squares."""
    sums = np.zeros(3)
    for atom in range(len(vectors)):
        for k in range(3):
            vectors[atom, k] *= factors[k]
            sums[k] += vectors[atom, k] ** 2
    return sums


@kernel
def _stretch(
    positions: Floats,
    momenta: Floats,
    forces: Floats,
    growth: Floats,
    slowing: Floats,
    dt: float,
    mass: float,
) -> None:
    """Prepare so that Verlet's plain drift ends where half a stretch, the drift and half a stretch would."""
    for atom in range(len(positions)):
        for k in range(3):
            momenta[atom, k] *= slowing[k]
            drift = (momenta[atom, k] + forces[atom, k] * dt / 2) * dt / mass
            positions[atom, k] = positions[atom, k] * growth[k] ** 2 + drift * (growth[k] - 1)
