"""When a campaign has labels enough: for its network, and for its audit."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from libsigio.labelled import Labelled
from libsigio.units import BOLTZMANN_EV_PER_K
from sigmelt.numerics.series import pooled_variance

# For each phase. An audit needs ten independent frames.
FEWEST_AUDITED = 12
MOST_AUDITED = 60
# Of a cell's energy gap. Twelve frames allow 1.0 kT, and the last round's frames still improve the network.
_WIDEST_SPREAD_KT = 0.9
# A round that leaves more than this of the spread saves fewer labels than it costs.
_STALLED = 0.85
# A metal's entropy of melting per atom, in k (Richards's rule).
_USUAL_ENTROPY_KB = 1.1
# The fewest frames of each phase that an audit adds at a time.
_LEAST_GROWTH = 3


def gap_spread_kT(labelled: Sequence[Labelled], predicted: Sequence[Labelled], temperature_K: float) -> float:
    """Return the standard deviation of a cell's energy error about its phase's mean, in kT."""
    true_eV, predicted_eV = np.array([[f.energy_eV for f in part] for part in (labelled, predicted)], float)
    _, phases = np.unique([str(frame.key("phase")) for frame in labelled], return_inverse=True)
    variance_eV2, freedoms = pooled_variance(true_eV - predicted_eV, phases)
    return math.inf if freedoms < 2 else math.sqrt(variance_eV2) / (BOLTZMANN_EV_PER_K * temperature_K)


def is_trained(spreads_kT: Sequence[float], n_atoms: int, error: float, spent: int, max_labels: int) -> bool:
    """Tell whether labels now do more in the audit. Each round has a spread; `error` is a share of Tm."""
    *earlier, spread_kT = spreads_kT
    # Both phases' frames, from var(ΔTm/Tm) = 4 spread² / (frames × (atoms × entropy)²).
    audit_labels = (2 * spread_kT / (n_atoms * _USUAL_ENTROPY_KB * error)) ** 2
    is_cheap = audit_labels < max(2 * FEWEST_AUDITED, spent)
    has_stalled = bool(earlier) and spread_kT > _STALLED * earlier[-1]
    return 2 * spent >= max_labels or (spread_kT < _WIDEST_SPREAD_KT and (is_cheap or has_stalled))


def frames_needed(audit: Mapping[str, Any], wanted_K: float, network_error_K: float) -> int:
    """Return the frames of each phase after which the audit should have the total error `wanted_K`."""
    n_frames: int = audit["solid"]["n_frames"]
    if audit["tm_K"] is None:
        helps = any(words in audit["withheld_reason"] for words in ("do not overlap", "independent frames"))
        return min(n_frames * 3 // 2, MOST_AUDITED) if helps else n_frames
    left_K2 = max(wanted_K**2 - network_error_K**2, wanted_K**2 / 4)
    if audit["delta_tm_error_K"] ** 2 <= left_K2:
        return n_frames
    # The error of a few frames is itself rough, so approach in steps.
    needed = math.ceil(n_frames * audit["delta_tm_error_K"] ** 2 / left_K2)
    return min(max(needed, n_frames + _LEAST_GROWTH), 2 * n_frames, MOST_AUDITED)
