"""The quick survey of a held-out pool. Its clusters are no ensembles, so it yields no correction."""

from typing import Any

import numpy as np
from scipy.cluster.vq import kmeans, vq

from libsigio.errors import InputError
from libsigio.units import BOLTZMANN_EV_PER_K, Floats

from .ensembles import Ensemble, energies_eV
from .shifts import calibration_fields, measure_both

# Frames in each cluster.
_FEWEST = 3
# Volumes within this ratio are one point of the hull. A hot frame must not count as cold merely because it
# is a little larger than any other.
_SAME_VOLUME = 1.005


def survey(pool: Ensemble, temperature_K: float, rng: np.random.Generator) -> dict[str, Any]:
    """Return the fields of `fep-audit/1` for the solid-like and the liquid-like cluster of a pool."""
    hot = is_liquid_like(pool, rng)
    if min(hot.sum(), (~hot).sum()) < _FEWEST:
        cause = f"it does not split into two clusters of {_FEWEST} frames or more"
        raise InputError(pool.source, cause, "Give a pool with both cold and hot frames")
    parts = measure_both([_part(pool, ~hot), _part(pool, hot)], BOLTZMANN_EV_PER_K * temperature_K, rng)
    reason = "this is a proxy: the clusters of a pool are not the ensembles of a solid and a liquid"
    return calibration_fields(*parts) | {
        "kind": "proxy",
        "withheld_reason": reason,
        "temperature_K": temperature_K,
    }


def is_liquid_like(pool: Ensemble, rng: np.random.Generator) -> np.ndarray:
    """Return which structures are in the hotter of two clusters, shape (n_structures,).

    The clusters are by k-means on the RMS force, and on the energy above the pool's lower convex hull.
    """
    firsts = [pool.targets[n] for n in np.unique(pool.structures, return_index=True)[1]]
    # Many DMFT labels have no forces.
    forces = [
        f.forces_eV_per_A
        for f in (firsts if all(f.forces_eV_per_A is not None for f in firsts) else pool.sampled)
    ]
    heat_eV = above_envelope(pool.volumes_A3, energies_eV(firsts))
    features = np.column_stack([[0 if f is None else np.sqrt(np.nanmean(f**2)) for f in forces], heat_eV])
    features /= features.std(axis=0) + 1e-12
    centres = kmeans(features, 2, rng=rng)[0]
    return np.asarray(vq(features, centres)[0] == centres.sum(axis=1).argmax())


def above_envelope(volumes: Floats, energies: Floats) -> Floats:
    """Return each energy's height above the lower convex hull of energy against volume, shape (n_points,)."""
    hull: list[tuple[float, float]] = []
    for volume, energy in sorted(zip(volumes, energies, strict=True)):
        if hull and volume < _SAME_VOLUME * hull[-1][0]:
            hull[-1] = hull[-1][0], min(hull[-1][1], energy)
            continue
        while (
            len(hull) > 1
            and np.interp(hull[-1][0], [hull[-2][0], volume], [hull[-2][1], energy]) <= hull[-1][1]
        ):
            hull.pop()
        hull.append((volume, energy))
    return np.asarray(energies - np.interp(volumes, *np.transpose(hull)))


def _part(pool: Ensemble, chosen: np.ndarray) -> Ensemble:
    labels = np.flatnonzero(chosen[pool.structures])
    return Ensemble(
        pool.source,
        [pool.sampled[n] for n in np.flatnonzero(chosen)],
        [pool.targets[n] for n in labels],
        (np.cumsum(chosen) - 1)[pool.structures[labels]],
    )
