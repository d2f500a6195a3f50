"""Write an embedded-atom table for iron at core pressures: python iron.py FILE [EXPONENT]

E = Σ_i [½ Σ_j ε (a/r)^n − ε C √(Σ_j (a/r)^m)], with the values ascribed to Alfè, Gillan and Price (2002).
The fade to zero is ours. It is short, for speed, and makes fcc the stable crystal, so their melting point
does not apply. Another exponent n gives a second iron.
"""

import sys

import numpy as np

from sigmelt.potentials.eam_table import EamTable, write_eam_table

EPSILON_EV = 0.1662
A_A = 3.4714
N = 5.93
M = 4.788
C = 16.55
FADE_A = 3.5
CUTOFF_A = 4.1


def iron(exponent: float = N) -> EamTable:
    """Return the table, with `exponent` as the n of its repulsion."""
    r_A = np.linspace(0, CUTOFF_A, 2001)
    density = np.linspace(0, 1500, 5001)
    x = np.clip((CUTOFF_A - r_A) / (CUTOFF_A - FADE_A), 0, 1)
    fade = x**3 * (10 - 15 * x + 6 * x**2)
    ratio = A_A / np.maximum(r_A, 0.5)
    embedding_eV = -EPSILON_EV * C * np.sqrt(density)
    pair_eV = EPSILON_EV * ratio**exponent * fade
    radial = (values[None, None] for values in (ratio**M * fade, r_A * pair_eV))
    return EamTable(("Fe",), density[1], r_A[1], CUTOFF_A, embedding_eV[None], *radial)


if __name__ == "__main__":
    write_eam_table(sys.argv[1], iron(*map(float, sys.argv[2:])), ["Analytic iron of the sigmelt example"])
