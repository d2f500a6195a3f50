"""Whether a fit has learnt anything: the trivial model has one energy for each element, and no forces."""

from collections.abc import Sequence

import numpy as np

from libsigio.labelled import Labelled
from libsigio.units import Floats
from sigmelt.screening.compositions import element_energies_eV, shares_of

from .split import Split

# A network that has learnt nothing is within this of the trivial model, on either side.
_NO_GAIN = 0.99
# Smaller forces, as in ideal or relaxed cells, are mostly the noise of their calculation.
_SIGNIFICANT_EV_PER_A = 0.05
# Where the forces are fitted, the energies of a narrow set may be no better than a constant. Only an error
# beyond this, about kT at a melting point, then spoils the potential.
_HARMLESS_EV_PER_ATOM = 0.2
# One frame far outside the others counts for at most this many times the trivial model's mean error.
_MOST_PER_FRAME = 3
_FEWEST_HELD_OUT = 4


class NoBetterThanTrivial(Exception):
    """The fit does not beat the trivial model. The message gives the errors of both."""


def check_better_than_trivial(split: Split, predicted: Sequence[Sequence[Labelled]]) -> None:
    """Raise NoBetterThanTrivial unless the fit's mean errors are below the trivial model's.

    The held-out frames decide, or all frames if those are too few. `predicted` has the fit's labels for each
    set of `split`.
    """
    first = int(len(split.validation) + len(split.test) >= _FEWEST_HELD_OUT)
    pairs = [
        pair
        for frames, ours in zip(split[first:], predicted[first:], strict=True)
        for pair in zip(frames, ours, strict=True)
    ]
    force, no_force = _mean_errors(_force_errors_eV_per_A(pairs))
    energy, constant = _mean_errors(_energy_errors_eV(split.training, pairs))
    forces_decide = no_force > _SIGNIFICANT_EV_PER_A
    if forces_decide and force >= _NO_GAIN * no_force:
        raise NoBetterThanTrivial(
            f"its forces are at least {force:.3g} eV/Å off, and forces of zero are {no_force:.3g} eV/Å off"
        )
    if constant and energy >= _NO_GAIN * constant and (energy > _HARMLESS_EV_PER_ATOM or not forces_decide):
        raise NoBetterThanTrivial(
            f"its energies are at least {1000 * energy:.3g} meV/atom off, and one energy for each element"
            f" is {1000 * constant:.3g} meV/atom off"
        )


def _force_errors_eV_per_A(pairs: Sequence[tuple[Labelled, Labelled]]) -> Floats:
    """Return shape (n_frames, 2): the RMS error of the fit, and of the trivial model."""
    errors = []
    for frame, ours in pairs:
        if frame.forces_eV_per_A is not None and ours.forces_eV_per_A is not None:
            both = np.array([frame.forces_eV_per_A - ours.forces_eV_per_A, frame.forces_eV_per_A])
            errors.append(np.sqrt(np.square(both[:, frame.has_forces]).mean(1)))
    return np.array(errors)


def _energy_errors_eV(training: Sequence[Labelled], pairs: Sequence[tuple[Labelled, Labelled]]) -> Floats:
    """Return shape (n_frames, 2): the absolute error per atom of the fit, and of the trivial model."""
    known = [frame for frame in training if frame.energy_eV is not None]
    pairs = [pair for pair in pairs if pair[0].energy_eV is not None]
    if not (known and pairs):
        return np.zeros((0, 2))
    frames, ours = zip(*pairs, strict=True)
    shares = shares_of([frame.numbers for frame in [*known, *frames]])
    trivial_eV = shares[len(known) :] @ element_energies_eV(shares[: len(known)], _per_atom_eV(known))
    return np.asarray(np.abs(np.array([_per_atom_eV(ours), trivial_eV]) - _per_atom_eV(frames)).T)


def _per_atom_eV(frames: Sequence[Labelled]) -> Floats:
    return np.array([(frame.energy_eV or 0) / len(frame.numbers) for frame in frames])


def _mean_errors(errors: Floats) -> tuple[float, float]:
    if not len(errors):
        return 0, 0
    trivial = errors[:, 1].mean()
    most = np.maximum(_MOST_PER_FRAME * trivial, 2 * errors[:, 1])
    # An error that is not a number counts as the most.
    return float(np.fmin(errors[:, 0], most).mean()), float(trivial)
