"""Signs that a run whose residuals pass is still no solution: its solver is idle, or its μ drifts."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from .runs import GridSigma, History, Solve

# Twenty times the last digit that the codes log. An iteration that converges makes no larger last change.
_ABRUPT = 2e-5
_ZERO_EV = 1e-9
# Noise takes so many steps in one direction once in 60 times, if it is independent from solve to solve.
_DRIFT_STEPS = 4
# The first steps of a healthy run can share a sign, but are not this close to each other in size.
_STEADY = 0.75


def unsolved(final: GridSigma, monte_carlo: bool = False) -> str | None:
    """Say why no solver can have written this self-energy, or return None.

    A static one, as of Hartree-Fock, counts as solved unless the solver is `monte_carlo`.
    """
    static = abs(final.sigma_eV.imag).max(axis=1) < _ZERO_EV
    for block in final.setup.blocks if monte_carlo else []:
        if static[np.setdiff1d(block.components, [0]) - 1].all():
            return f"the solver never ran: the dynamic part of Σ is zero on atom {block.atoms[0] + 1}"
    diagonal_eV = final.sigma_eV[: len(static) - final.n_couplings]
    counted_eV = 0 if final.double_counting_eV is None else final.double_counting_eV[:, None]
    if min(abs(diagonal_eV).max(), abs(diagonal_eV - counted_eV).max()) < _ZERO_EV:
        return "the solver never ran: Σ is zero, or equal to the double counting"
    return None


def repeated_results(history: History) -> str | None:
    """Say which results of a Monte Carlo solver have stopped changing at a stroke, or return None.

    A driver whose solver has crashed goes on with the solver's old files.
    """
    solves = history.solves
    if not (history.monte_carlo and solves and solves[-1].n_imp):
        return None
    rows = [(*s.n_imp, *s.n_lat, s.energy_eV or 0, s.mu_eV or 0) for s in solves]
    frozen = [(rows, 2, "the log repeats its row")]
    # One number can recur by chance, and an insulator's whole one for good.
    frozen += [
        ([s.n_imp[k : k + 1] for s in solves], 3, f"impurity {k + 1} repeats its occupancy")
        for k, occupancy in enumerate(solves[-1].n_imp)
        if abs(occupancy - round(occupancy)) > _ABRUPT
    ]
    for series, least, what in frozen:
        since = 1 + max((k for k, row in enumerate(series) if row != series[-1]), default=-1)
        before = series[since - 1] if since else ()
        change = max((abs(a - b) for a, b in zip(before, series[-1], strict=False)), default=np.inf)
        if len(series) - since >= least and change > _ABRUPT:
            return f"the solver has crashed or never ran: {what} from solve {solves[since].number} on"
    return None


def mu_drift(solves: Sequence[Solve], limit_eV: float) -> str | None:
    """Say how μ drifts, if its last steps go one way and the last two average over `limit_eV` per solve."""
    steps_eV = [
        (second.mu_eV - first.mu_eV) / max(second.number - first.number, 1)
        for first, second in pairwise(solves[-_DRIFT_STEPS - 1 :])
        if first.mu_eV is not None and second.mu_eV is not None
    ]
    if len(steps_eV) < 2 or min(steps_eV) * max(steps_eV) <= 0:
        return None
    sizes_eV = [abs(step_eV) for step_eV in steps_eV]
    if len(steps_eV) < _DRIFT_STEPS and min(sizes_eV) < _STEADY * max(sizes_eV):
        return None
    rate_eV = (steps_eV[-2] + steps_eV[-1]) / 2
    return f"μ drifts by {rate_eV:+.3f} eV per solve" if abs(rate_eV) > limit_eV else None
