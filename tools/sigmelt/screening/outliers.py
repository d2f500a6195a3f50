"""Outliers: the frames whose labels are far from what the rest of the set predicts."""

import numpy as np
from scipy.spatial import KDTree

from libsigio.units import GPA_EV_PER_A3, Floats, Ints

from .compositions import NORMAL_MEDIAN
from .observations import ENERGY, FORCES, OWN_FORCES, SHEAR, VOLUME, Observations
from .regression import Fit

# An outlier is this many errors from its prediction, in energy, pressure, shear, own force and other forces.
# Slopes have the heavier tails: they jump where a magnetic state changes.
_ERRORS = np.array([7, 10, 10, 9, 6])
# It is also at least this far, which is about what another magnetic state or k-point mesh changes.
FLOOR_EV_PER_ATOM = 0.1
FLOOR_EV_PER_A = 0.3
_FLOOR_GPA = 3.0
# Above what the model gives in a relaxed cell, whose zeros would do no harm.
_NOT_BY_SYMMETRY_EV_PER_A = 0.1
# Forces and stresses that are off by less than this share of their size may be the model's fault.
_SHARE = 0.6
# Where the most similar frames are fitted badly too, the errors widen. The limit keeps a run of bad frames
# from excusing itself.
_SIMILAR_FRAMES = 10
_MOST_WIDENING = 3.0
# A quantile that some bad frames among the similar ones do not move, and its value for a normal variable.
_LOW_QUANTILE = 0.3
_NORMAL_LOW_QUANTILE = 0.385
# The largest of a good frame's scores for its forces and stress is seldom above this.
_USUAL_WORST = 3.0
# The errors also widen where a pair of elements is fitted badly. In fewer frames, a bad one would be typical.
_FEWEST_OF_A_PAIR = 3
_MOST_CHEMICAL_WIDENING = 6.0
# The distance between the descriptors of frames of one hot liquid. A wider gap is an extrapolation.
_USUAL_GAP = 5.0


def outlier_causes(seen: Observations, fit: Fit) -> dict[int, str]:
    """Return why each outlier is one, by its position in the set."""
    if len(seen.labels) < 2:
        return {}
    similar, extrapolation = _similar_frames(seen.descriptors)
    errors = _with_forces_pooled(fit.errors * extrapolation[:, None], seen)
    misfits = _with_forces_pooled(seen.labels - fit.predictions, seen)
    sizes = np.maximum(_with_forces_pooled(seen.labels, seen), _with_forces_pooled(fit.predictions, seen))
    scores = np.divide(misfits, errors, out=np.zeros(misfits.shape), where=errors > 0)
    widening = np.quantile(scores[similar], _LOW_QUANTILE, axis=1) / _NORMAL_LOW_QUANTILE
    widening = np.maximum(widening.clip(1, _MOST_WIDENING), _widening_by_chemistry(scores, seen.shares > 0))
    # A model that misses a frame's forces and stress does not know its energy either.
    widening[:, ENERGY] = np.maximum(
        widening[:, ENERGY], scores[:, VOLUME:].max(1).clip(max=_ERRORS.max()) / _USUAL_WORST
    )
    gpa_eV = GPA_EV_PER_A3 * seen.volumes_A3_per_atom
    floors = _SHARE * sizes
    floors[:, ENERGY] = FLOOR_EV_PER_ATOM
    floors[:, VOLUME:OWN_FORCES] = floors[:, VOLUME:OWN_FORCES].clip(_FLOOR_GPA * gpa_eV[:, None])
    floors[:, OWN_FORCES:] = floors[:, OWN_FORCES:].clip(FLOOR_EV_PER_A)
    is_far = (scores > _ERRORS * widening) & (misfits > floors)
    # A calculation gives exact zeros only by symmetry, and then so does the model.
    is_far[:, FORCES] |= (seen.labels[:, OWN_FORCES] == 0) & (misfits[:, FORCES] > _NOT_BY_SYMMETRY_EV_PER_A)
    causes = {}
    for frame in np.flatnonzero(is_far.any(1)).tolist():
        if is_far[frame, OWN_FORCES:].any():
            causes[frame] = (
                f"its forces, of {seen.labels[frame, OWN_FORCES]:.3g} eV/Å RMS, are"
                f" {misfits[frame, OWN_FORCES:].max():.3g} eV/Å from those that the other frames imply"
            )
        elif is_far[frame, ENERGY]:
            side = "above" if seen.labels[frame, ENERGY] > fit.predictions[frame, ENERGY] else "below"
            causes[frame] = (
                f"its energy is {misfits[frame, ENERGY]:.3g} ± {errors[frame, ENERGY]:.2g} eV/atom {side}"
                " what the forces and the other frames imply"
            )
        else:
            misfit_GPa = misfits[frame, [VOLUME, SHEAR]].max() / gpa_eV[frame]
            causes[frame] = f"its stress is {misfit_GPa:.3g} GPa from what the other frames imply"
    return causes


def _similar_frames(descriptors: Floats) -> tuple[Ints, Floats]:
    """Return each frame's most similar ones, and how much wider than usual the gap to them is, from 1."""
    distances, similar = KDTree(descriptors).query(
        descriptors, range(2, min(_SIMILAR_FRAMES + 1, len(descriptors)) + 1)
    )
    gaps = np.median(distances, axis=1)
    return similar, np.maximum(1, gaps / max(2 * np.median(gaps), _USUAL_GAP))


def _widening_by_chemistry(scores: Floats, holds: np.ndarray) -> Floats:
    """Return, for each score, the typical one of the frame's worst fitted element or pair of elements.

    holds: shape (n_frames, n_elements), whether the frame has the element.
    """
    widening = np.ones(scores.shape)
    together = holds.T.astype(float) @ holds
    for first, second in np.argwhere(np.triu(together) >= _FEWEST_OF_A_PAIR):
        frames = holds[:, first] & holds[:, second]
        widening[frames] = np.maximum(widening[frames], np.median(scores[frames], axis=0) / NORMAL_MEDIAN)
    return widening.clip(max=_MOST_CHEMICAL_WIDENING)


def _with_forces_pooled(rows: Floats, seen: Observations) -> Floats:
    """Return magnitudes, with the RMS of the random directions as the last column, and 0 for no label."""
    known = np.isfinite(seen.labels)
    rows = np.where(known, np.abs(rows), 0)
    pooled = np.sqrt(np.square(rows[:, FORCES:]).sum(1) / known[:, FORCES:].sum(1).clip(1))
    return np.column_stack([rows[:, :FORCES], pooled])
