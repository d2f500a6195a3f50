"""How the sampled potential answers small changes to its frames."""

from dataclasses import replace

import numpy as np
from ase.calculators.calculator import BaseCalculator

from libsigio.units import BOLTZMANN_EV_PER_K
from sigmelt.potentials.labelling import relabelled

from .ensembles import Ensemble, virial_pressures

_NUDGE_A, _SQUEEZE = 2e-3, 1e-3


def configurational_temperature_K(
    ensemble: Ensemble, calculator: BaseCalculator, rng: np.random.Generator
) -> tuple[float, float] | None:
    """Return <|F|²> / <∇²U> over k, with its error. If this potential made the frames, it is their T."""
    ratios = []
    for frame in ensemble.probed:
        # Random signs estimate the trace of the Hessian (Hutchinson 1990).
        signs = rng.choice([-1.0, 1.0], frame.positions_A.shape)
        moved = relabelled(replace(frame, positions_A=frame.positions_A + _NUDGE_A * signs), calculator)
        if frame.forces_eV_per_A is None or moved.forces_eV_per_A is None:
            return None
        laplacian = np.vdot(frame.forces_eV_per_A - moved.forces_eV_per_A, signs) / _NUDGE_A
        ratios.append([(frame.forces_eV_per_A**2).sum(), laplacian])
    squares, laplacians = np.transpose(ratios)
    kt_eV = squares.mean() / laplacians.mean()
    error_eV = (squares - kt_eV * laplacians).std(ddof=1) / abs(laplacians.mean()) / len(squares) ** 0.5
    return float(kt_eV / BOLTZMANN_EV_PER_K), float(error_eV / BOLTZMANN_EV_PER_K)


def bulk_modulus(ensemble: Ensemble, calculator: BaseCalculator, kt_eV: float) -> float | None:
    """Return the isothermal one in eV/Å³: the response to a squeeze, less what fluctuations give back."""
    frames, scale = ensemble.probed, np.exp(-_SQUEEZE / 3)
    squeezed = [replace(f, cell_A=f.cell_A * scale, positions_A=f.positions_A * scale) for f in frames]
    after = virial_pressures([relabelled(frame, calculator) for frame in squeezed])
    before, everywhere = virial_pressures(frames), virial_pressures(ensemble.sampled)
    if after is None or before is None or everywhere is None:
        return None
    volume_A3 = ensemble.volumes_A3.mean()
    boxes = ensemble.boxes
    within = everywhere - (np.bincount(boxes, everywhere) / np.bincount(boxes))[boxes]
    given_back = volume_A3 * (within**2).sum() / (len(boxes) - boxes.max() - 1) / kt_eV
    modulus = (after - before).mean() / _SQUEEZE + ensemble.n_atoms * kt_eV / volume_A3 - given_back
    return float(modulus) if modulus > 0 else None
