"""Forces of zero that a writer has put where it had none.

Many such frames would pull a fit their way, so they are judged first, by a fit that sees none of them.
`outliers` then has a lower threshold for the few that remain.
"""

from dataclasses import replace

import numpy as np

from .observations import FORCES, OWN_FORCES, Observations
from .outliers import FLOOR_EV_PER_A
from .regression import fit_robustly

# Where symmetry cancels every force, the model's features for them are no larger than rounding leaves them.
_SYMMETRIC = 1e-3
# The forces that are expected must be this many times their noise.
_ERRORS = 2


def padded_frames(seen: Observations) -> dict[int, str]:
    """Return a cause for each frame whose forces are all zero, if a fit without such forces expects some."""
    zeros = np.flatnonzero(seen.labels[:, OWN_FORCES] == 0)
    zeros = zeros[np.abs(seen.features[zeros, FORCES:]).max((1, 2)) > _SYMMETRIC]
    if not len(zeros):
        return {}
    labels = seen.labels.copy()
    labels[zeros, OWN_FORCES:] = np.nan
    fit = fit_robustly(replace(seen, labels=labels))
    rows = np.isfinite(seen.labels[zeros, FORCES:])
    expected_eV_per_A = np.sqrt(np.square(fit.predictions[zeros, FORCES:]).mean(1, where=rows))
    is_far = expected_eV_per_A > np.maximum(FLOOR_EV_PER_A, _ERRORS * fit.noises[zeros, FORCES])
    # If most were padded, so were those whose true forces are small.
    is_far |= is_far.mean() > 0.5
    return {
        int(frame): f"its forces are all exactly zero, where the other labels imply {size:.2g} eV/Å RMS"
        for frame, size in zip(zeros[is_far], expected_eV_per_A[is_far], strict=True)
    }
