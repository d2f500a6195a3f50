"""The frames whose labels are far from what the rest of the set predicts."""

import numpy as np

from libsigio.units import GPA_EV_PER_A3, Floats

from .compositions import NORMAL_MEDIAN
from .observations import ENERGY, FORCES, OWN_FORCES, SHEAR, VOLUME, Observations
from .regression import Fit

# An outlier is this many errors from its prediction, and at least as far as the three floors, which are
# about what another magnetic state or k-point mesh changes.
_ERRORS = 8
_FLOOR_EV_PER_ATOM, _FLOOR_EV_PER_A, _FLOOR_GPA = 0.1, 0.3, 3.0
# Forces and stresses that are right to within this share of their size are the model's fault.
_SHARE = 0.6
# Where the most similar frames are fitted badly too, the errors widen. The limit keeps a run of bad frames
# from excusing itself.
_SIMILAR_FRAMES, _MOST_WIDENING = 10, 2.5


def outlier_causes(seen: Observations, fit: Fit, volumes_A3_per_atom: Floats) -> dict[int, str]:
    """Return why each outlier is one, by its position in the set."""
    misfits = np.nan_to_num(seen.labels - fit.predictions)
    scores = np.abs(misfits) / fit.errors
    sizes = np.nan_to_num(np.maximum(np.abs(seen.labels), np.abs(fit.predictions)))
    gpa_per_eV = 1 / volumes_A3_per_atom / GPA_EV_PER_A3
    n_directions = np.maximum(np.isfinite(seen.labels[:, FORCES:]).sum(1), 1)
    force_misfits, force_sizes, force_scores = (
        np.sqrt(np.square(rows[:, FORCES:]).sum(1) / n_directions) for rows in (misfits, sizes, scores)
    )

    def stands_out(frame: int, column: Floats) -> bool:
        if column[frame] <= _ERRORS:
            return False
        shapes = fit.whitened[:, ENERGY]
        similar = np.argsort(np.square(shapes - shapes[frame]).sum(1))[: _SIMILAR_FRAMES + 1]
        others = column[similar[similar != frame]]
        widening = np.median(others) / NORMAL_MEDIAN if len(others) else 1
        return bool(column[frame] > _ERRORS * min(widening, _MOST_WIDENING))

    causes = {}
    for frame in np.flatnonzero(scores.max(1) > _ERRORS).tolist():
        off = np.abs(misfits[frame])
        relative = off > _SHARE * sizes[frame]
        if (
            relative[OWN_FORCES]
            and off[OWN_FORCES] > _FLOOR_EV_PER_A
            and stands_out(frame, scores[:, OWN_FORCES])
        ) or (
            force_misfits[frame] > max(_FLOOR_EV_PER_A, _SHARE * force_sizes[frame])
            and stands_out(frame, force_scores)
        ):
            causes[frame] = (
                f"its forces, of {seen.labels[frame, OWN_FORCES]:.3g} eV/Å RMS, are"
                f" {max(force_misfits[frame], off[OWN_FORCES]):.3g} eV/Å from those that the other frames imply"
            )
        elif off[ENERGY] > _FLOOR_EV_PER_ATOM and stands_out(frame, scores[:, ENERGY]):
            side = "above" if misfits[frame, ENERGY] > 0 else "below"
            causes[frame] = (
                f"its energy is {off[ENERGY]:.3g} eV/atom {side} what the forces and the other frames imply"
                f" (± {fit.errors[frame, ENERGY]:.2g})"
            )
        else:
            for row in (VOLUME, SHEAR):
                off_GPa = off[row] * gpa_per_eV[frame]
                if relative[row] and off_GPa > _FLOOR_GPA and stands_out(frame, scores[:, row]):
                    causes[frame] = f"its stress is {off_GPa:.3g} GPa from what the other frames imply"
                    break
    return causes
