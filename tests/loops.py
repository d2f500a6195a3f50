"""Model DMFT loops whose fixed point is known, and where the stopping rule ends a series."""

from dataclasses import replace

import numpy as np

from libsigio.convergence import Rule, may_stop
from libsigio.dmft.runs import History, Solve

FIXED_POINT_EV = -100.0


def linear_loop(rng, solves=40):
    """Return a linear loop with a quick, a slow and an alternating mode, each driven by the solver's noise.

    It logs no solver error and no density residual, as codes other than ABINIT do not.
    """
    mixing = rng.uniform(0.3, 1)
    rates = np.array(
        [1 - mixing * rng.uniform(0.7, 1.1), 1 - mixing * rng.uniform(0.08, 0.5), -rng.uniform(0, 0.8)]
    )
    start_eV = np.exp(rng.uniform(np.log(0.01), np.log(0.4)))
    noise_eV = np.exp(rng.uniform(np.log(0.001), np.log(0.02)))
    modes_eV = start_eV * rng.normal(0, [1, 0.3, 0.2])
    # How each mode shows in the energy, μ, n_imp and n_lat.
    loadings = np.vstack([np.ones(3), rng.normal(0, [[1], [0.5], [0.3]], (3, 3))])
    rows = []
    for number in range(1, solves + 1):
        energy_eV, mu_eV, n_imp, n_lat = loadings @ modes_eV + noise_eV * rng.normal(0, [1, 0.5, 0.1, 0.1])
        rows.append(Solve(number, (6 + n_imp,), (6 + n_lat,), FIXED_POINT_EV + energy_eV, mu_eV))
        modes_eV = rates * modes_eV + mixing * noise_eV * rng.normal(0, [0.3, 0.05, 0.5])
    return History(rows, mixing=mixing)


def stopped(history, rule=Rule()):
    """Return the history up to the first solve after which it may stop, or else all of it, as ended."""
    for count in range(2, len(history.solves) + 1):
        if may_stop(beginning := replace(history, solves=history.solves[:count]), rule):
            return beginning
    return replace(history, ended=True)
