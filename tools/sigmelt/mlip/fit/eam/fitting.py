"""Force matching for an EAM: Levenberg-Marquardt steps that keep the densities f positive and F convex."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from libsigio.units import Floats
from sigmelt.numerics.ridge import cholesky_factor

from ..dataset import element_energies_eV
from ..settings import Weights, label_weight
from .derivatives import FIRST_FORCE_ROW, Sample, densities, linearise
from .form import N_DENSITY, N_EMBEDDING, N_PAIR, Form

# Per atom, the weights of the squared errors in energy and in each virial component (eV), against those in
# the forces (eV/Å). Energies count much: 1 meV/atom between two phases moves melting by about 10 K.
_ENERGY_PER_A2 = 3000.0
_VIRIAL_PER_A2 = 10.0
# From the smoothest fit to the closest. The validation set decides where to stop.
_SMOOTHING_PENALTIES = (1e1, 1e-1, 1e-3)
_MOST_STEPS = 25
# A step that changes the loss by less than this share ends a stage.
_LEAST_GAIN = 2e-3
# Levenberg-Marquardt: the first damping, and its factors after a step that gains and one that does not.
_FIRST_DAMPING = 1e-2
_AFTER_GAIN = 0.3
_AFTER_LOSS = 6
# A coefficient that neither the frames nor a penalty touch has no curvature. This holds it where it is.
_LEAST_DAMPING = 1e-12
# Pairs that the frames never bring close still need some room for their splines.
_SHORTEST_SPAN = 1.25


@dataclass(frozen=True)
class _Quadratic:
    """loss + 2 slope·step + step·curvature·step"""

    loss: float
    slope: Floats
    curvature: Floats


def fit_coefficients(
    training: Sequence[Sample], validation: Sequence[Sample], closest_A: Floats, cutoff_A: float,
    weights: Weights, say: Callable[[str], None],
) -> tuple[Form, Floats]:  # fmt: skip
    """Return the form, with its ranges of density adapted, and the coefficients, shape (form.size,).

    The smoothing penalty is lowered in stages, until the loss on `validation` rises.
    `closest_A` is what `closest_distances_A` gives for the training set.
    """
    ranges = np.tile([0.5, 1.5], (len(closest_A), 1))
    form = Form(cutoff_A, np.minimum(closest_A, cutoff_A / _SHORTEST_SPAN), ranges)
    coefficients = _first_guess(form, training)
    coefficients[form.density_starts[np.isinf(closest_A)][:, None] + np.arange(N_DENSITY)] = 0
    best = (form, coefficients)
    least = np.inf
    for number, penalty in enumerate(_SMOOTHING_PENALTIES if validation else _SMOOTHING_PENALTIES[:2], 1):
        form, coefficients = _rescaled(form, coefficients, training)
        coefficients, loss = _minimised(form, coefficients, training, weights, penalty)
        held_out = _misfit(form, coefficients, validation, weights).loss if validation else loss
        judged = f", validation loss {held_out:.4g}" if validation else ""
        say(f"stage {number}, with a smoothing penalty of {penalty:g}: training loss {loss:.4g}{judged}")
        if held_out > least:
            break
        best = (form, coefficients)
        least = held_out
    return best


def closest_distances_A(samples: Sequence[Sample], n_elements: int) -> Floats:
    """Return the shortest distance of each two elements, (n_elements, n_elements): inf if they never meet."""
    closest_A = np.full((n_elements, n_elements), np.inf)
    for sample in samples:
        np.minimum.at(closest_A, tuple(sample.types[sample.ends.T]), np.linalg.norm(sample.vectors_A, axis=1))
    return np.asarray(np.minimum(closest_A, closest_A.T))


def _first_guess(form: Form, samples: Sequence[Sample]) -> Floats:
    coefficients = np.zeros(form.size)
    for (a, b), start in np.ndenumerate(form.density_starts):
        r_A = np.exp(form.knots(a, b, N_DENSITY)[2:-2])
        coefficients[start : start + N_DENSITY] = (1 - r_A / form.cutoff_A) ** 4 + 1e-6
    # The others start at zero, but a code's zero of energy can be kilovolts away.
    labelled = [sample for sample in samples if sample.frame.energy_eV is not None]
    if labelled:
        energies_eV = np.array([sample.frame.energy_eV for sample in labelled])
        types = [sample.types for sample in labelled]
        coefficients[form.own_starts] = element_energies_eV(types, energies_eV, form.n_elements)
    return coefficients


def _rescaled(form: Form, coefficients: Floats, samples: Sequence[Sample]) -> tuple[Form, Floats]:
    """Make each element's mean density 1, and spread F's bends over the densities that there are."""
    types = np.concatenate([sample.types for sample in samples])
    found = np.concatenate([densities(form, coefficients, sample)[0] for sample in samples])
    coefficients = coefficients.copy()
    ranges = form.density_ranges.copy()
    for element, start in enumerate(form.own_starts):
        if (mean := found[types == element].mean()) > 0:
            coefficients[start + N_EMBEDDING : start + form.n_own] /= mean
            low, high = np.quantile(found[types == element] / mean, [0.005, 0.995])
            ranges[element] = low - 0.02, high + 0.02
    return replace(form, density_ranges=ranges), coefficients


def _misfit(form: Form, coefficients: Floats, samples: Sequence[Sample], weights: Weights) -> _Quadratic:
    """Return the weighted sum of squares per atom, and its Gauss-Newton expansion."""
    products = np.zeros((form.size + 1, form.size + 1))
    for sample in samples:
        frame = sample.frame
        n_atoms = len(sample.types)
        rows, jacobian = linearise(form, coefficients, sample)
        scales = np.zeros(len(rows))
        if frame.energy_eV is not None:
            rows[0] -= frame.energy_eV
            scales[0] = np.sqrt(label_weight(frame) * weights.energy * _ENERGY_PER_A2 / n_atoms)
        if frame.stress_eV_per_A3 is not None:
            rows[1:FIRST_FORCE_ROW] -= frame.stress_eV_per_A3[np.triu_indices(3)] * frame.volume_A3
            scales[1:FIRST_FORCE_ROW] = np.sqrt(weights.stress * _VIRIAL_PER_A2 / n_atoms)
        if frame.forces_eV_per_A is not None:
            rows[FIRST_FORCE_ROW:] -= np.nan_to_num(frame.forces_eV_per_A).ravel()
            scales[FIRST_FORCE_ROW:] = frame.has_forces.ravel()
        # A frame with few of the elements touches few of the columns.
        used = np.append(jacobian.any(0), True)
        block = np.column_stack([jacobian[:, used[:-1]], rows]) * scales[:, None]
        products[np.ix_(used, used)] += block.T @ block
    products /= sum(len(sample.types) for sample in samples)
    return _Quadratic(float(products[-1, -1]), products[-1, :-1], products[:-1, :-1])


def _roughness(form: Form) -> Floats:
    """Return R, such that c·R·c is large for functions that wiggle."""
    matrix = np.zeros((form.size, form.size))

    def penalise(start: Any, differences: Floats) -> None:
        block = slice(start, start + differences.shape[1])
        matrix[block, block] = differences.T @ differences

    for (a, b), start in np.ndenumerate(form.pair_starts):
        # Beyond the cutoff the coefficients are zero. At the other end the wall must be free to be steep.
        leniency = np.exp(2 * (form.knots(a, b, N_PAIR)[4:] - np.log(form.cutoff_A)))[:, None]
        penalise(start, leniency * np.diff(np.eye(N_PAIR + 3, N_PAIR), 3, axis=0))
        penalise(form.density_starts[a, b], 0.1 * np.diff(np.eye(N_DENSITY + 2, N_DENSITY), 2, axis=0))
    for start in form.own_starts:
        bends = np.eye(N_EMBEDDING - 1)
        penalise(start + 1, 1e-3 * np.vstack([0.1 * bends, np.diff(bends[1:], axis=0)]))
    return matrix


def _minimised(
    form: Form, coefficients: Floats, samples: Sequence[Sample], weights: Weights, penalty: float
) -> tuple[Floats, float]:
    """Return better coefficients, and their misfit."""
    roughness = penalty * _roughness(form)
    anchor = coefficients
    # Scaling f and stretching F changes nothing, so the mean densities are held where they are.
    means = np.zeros((form.n_elements, form.size))
    for sample in samples:
        columns = form.density_starts[sample.types, :1] + np.arange(form.n_elements * N_DENSITY)
        np.add.at(means, (sample.types[:, None], columns), densities(form, coefficients, sample)[1])
    means /= np.bincount(np.concatenate([sample.types for sample in samples]))[:, None]
    holding = 1e3 * means.T @ means

    def expanded(at: Floats) -> tuple[_Quadratic, float]:
        misfit = _misfit(form, at, samples, weights)
        bent = roughness @ at
        moved = holding @ (at - anchor)
        loss = misfit.loss + float(bent @ at + moved @ (at - anchor))
        curvature = misfit.curvature + roughness + holding
        return _Quadratic(loss, misfit.slope + bent + moved, curvature), misfit.loss

    current, misfit = expanded(coefficients)
    damping = _FIRST_DAMPING
    is_density = np.isin(np.arange(form.size), form.density_starts[..., None] + np.arange(N_DENSITY))
    for step in range(_MOST_STEPS):
        # Only f enters non-linearly, so only it is damped. The first step holds it still.
        scale = current.loss * (damping if step else 1e6) / (np.abs(coefficients) + 1e-2) ** 2
        trial = _bounded_step(current, coefficients, form, np.where(is_density, scale, 0))
        after, trial_misfit = expanded(trial)
        gain = 1 - after.loss / max(current.loss, 1e-300)
        if gain > 0:
            coefficients = trial
            current = after
            misfit = trial_misfit
        damping *= _AFTER_GAIN if gain > 0 else _AFTER_LOSS
        if step > 1 and abs(gain) < _LEAST_GAIN:
            break
    return coefficients, misfit


def _bounded_step(quadratic: _Quadratic, coefficients: Floats, form: Form, damping: Floats) -> Floats:
    """Return the coefficients at the minimum of the damped quadratic, with the bounded ones at or above 0."""
    bounded = form.non_negative()
    order = np.argsort(bounded, kind="stable")
    n_free = int((~bounded).sum())
    curvature = quadratic.curvature + np.diag(damping + _LEAST_DAMPING)
    upper = cholesky_factor(curvature[np.ix_(order, order)]).T
    # The quadratic is |upper·new - target|². The free coefficients come first, and can zero their rows.
    target = upper @ coefficients[order] - solve_triangular(upper, quadratic.slope[order], trans="T")
    new = np.empty(form.size)
    new[bounded] = nnls(upper[n_free:, n_free:], target[n_free:], maxiter=50 * form.size)[0]
    new[~bounded] = solve_triangular(
        upper[:n_free, :n_free], target[:n_free] - upper[:n_free, n_free:] @ new[bounded]
    )
    return new
