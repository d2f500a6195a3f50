"""Conversions to eV and Å (CODATA 2018), and the array types that carry them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

HARTREE_EV = 27.211386245988
RYDBERG_EV = HARTREE_EV / 2
BOHR_A = 0.529177210903
BOLTZMANN_EV_PER_K = 8.617333262e-5
GPA_EV_PER_A3 = 1 / 160.2176634

type Floats = NDArray[np.floating[Any]]
type Complexes = NDArray[np.complexfloating[Any, Any]]
type Ints = NDArray[np.integer[Any]]
