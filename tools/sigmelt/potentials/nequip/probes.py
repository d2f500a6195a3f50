"""Small structures on which the fused engine must agree with the stock model."""

from collections.abc import Iterator, Sequence

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator
from ase.data import atomic_numbers

from libsigio.errors import InputError

from .network import Array, Probe, Unsupported

_SITES = np.indices((2, 2, 2)).reshape(3, -1).T / 2
_CONTACT_A = 0.4
# In eV, eV/Å and eV/Å³.
_ABSOLUTE = 1e-4
# For rounding in single precision, which a network amplifies at distances that it never saw.
_RELATIVE = 1e-5
_RELATIVE_AT_CONTACT = 1e-3


def make_probes(
    stock: BaseCalculator, elements: Sequence[str], cutoff_A: float, neighbours: float
) -> list[Probe]:
    """Return rattled, sheared fcc cells of the density that the model is used to, with all its elements.

    In the last, two atoms nearly touch.
    """
    structures = _structures(
        [atomic_numbers[e] for e in elements if e in atomic_numbers], cutoff_A, neighbours
    )
    return [
        Probe(atoms.numbers, atoms.positions, atoms.cell.array, *_results(stock, atoms))
        for atoms in structures
    ]


def check(calculator: BaseCalculator, probes: Sequence[Probe]) -> None:
    """Raise Unsupported unless the calculator reproduces the probes."""
    for probe in probes:
        atoms = Atoms(probe.numbers, probe.positions_A, cell=probe.cell_A, pbc=True)
        relative = _RELATIVE_AT_CONTACT if probe is probes[-1] else _RELATIVE
        expected = probe.energies_eV, probe.forces_eV_per_A, probe.stress_eV_per_A3
        try:
            found = _results(calculator, atoms)
        except InputError as error:
            raise Unsupported(f"on a test structure {error.cause}") from None
        for name, ours, theirs in zip(("energies", "forces", "stresses"), found, expected, strict=True):
            # Large energy shifts are exact, and must not widen the tolerance.
            size = abs(theirs).max() if name != "energies" else abs(probe.forces_eV_per_A).max()
            if not (difference := abs(ours - theirs).max()) <= _ABSOLUTE + relative * size:
                raise Unsupported(
                    f"on a test structure its {name} differ from the stock model's by {difference:.1e}"
                )


def _results(calculator: BaseCalculator, atoms: Atoms) -> tuple[Array, Array, Array]:
    energies, forces, stress = (
        calculator.get_property(name, atoms) for name in ("energies", "forces", "stress")
    )
    return energies, forces, stress


def _structures(numbers: list[int], cutoff_A: float, neighbours: float) -> Iterator[Atoms]:
    random = np.random.default_rng(0)
    volume_A3 = 4 / 3 * np.pi * cutoff_A**3 / np.clip(neighbours, 15, 150)
    spacing_A = (2**0.5 * volume_A3) ** (1 / 3)
    count = -(-len(numbers) // len(_SITES))
    for index, chosen in enumerate(np.resize(numbers, (count + 1, len(_SITES)))):
        cell_A = 2**0.5 * spacing_A * (1 - np.eye(3) + random.normal(0, 0.03, (3, 3)))
        positions_A = _SITES @ cell_A + random.normal(0, 0.06 * spacing_A, _SITES.shape)
        if index == count:
            positions_A[1] = positions_A[0] + _CONTACT_A * np.array([0.6, 0.64, 0.48])
        yield Atoms(chosen, positions_A, cell=cell_A, pbc=True)
