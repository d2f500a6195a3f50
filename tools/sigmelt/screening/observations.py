"""A set's labels as linear equations for a small many-body model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from math import comb

import numpy as np
from ase.data import covalent_radii

from libsigio.errors import InputError
from libsigio.labelled import Labelled
from libsigio.units import Floats, Ints
from sigmelt.potentials.linear.basis import Basis, random_directions
from sigmelt.potentials.linear.design import Size, chemical_channels, make_basis
from sigmelt.potentials.neighbours import CONTACT_A, Pairs, find_pairs

from .compositions import shares_of

# A frame's rows. Per atom, in eV: the energy, and its slopes in ln V and along the shear of the frame's own
# stress. In eV/Å: the force along the frame's own forces, which is their RMS, and along random directions.
ENERGY, VOLUME, SHEAR, OWN_FORCES, FORCES = range(5)
_SIZE = Size(n_channels=1, n_coarse=3, max_l=3, n_fine=10, four_body=False, rows_per_coefficient=1)
# Further elements are blends of these, so that the model's size does not grow with their number.
_PAIR_CHANNELS = 7
_MANY_BODY_CHANNELS = 4
# A set has about this many rows of random force directions, within the next two limits per frame.
_FORCE_ROWS = 4000
_FEWEST_DIRECTIONS = 4
_MOST_DIRECTIONS = 28
_SAMPLED_FRAMES = 40
# The distance to an atom's sixth neighbour stands for the spacing, up to that of a soft metal.
_NEIGHBOUR = 6
_SPACINGS_A = (1.8, 3.4)
# The log of the density: about that of two bonds to an atom, and of twelve.
_LEAST_CONDENSED = 0.7
_CLOSE_PACKED = 2.5
_SHORTEST_A = 0.7
_DENSITY_CUTOFF_A = 4.5
# The spread to expect of a coefficient, relative to that of a many-body one.
_PAIR_SPREAD = 3.0
_CHEMICAL_SPREAD = 0.5
_triangle = cache(np.triu_indices)


@dataclass(frozen=True)
class Observations:
    """The design matrix and the labels of a set, frame by frame. The rows are ENERGY to FORCES and beyond."""

    features: Floats  # (n_frames, n_rows, n_coefficients), scaled so that all coefficients are alike in size
    labels: Floats  # (n_frames, n_rows), NaN where there is none
    shares: Floats  # (n_frames, n_elements), the composition
    n_atoms: Ints  # (n_frames,)
    descriptors: Floats  # (n_frames, n), the energy's features that are blind to the elements
    # (n_frames,): the RMS log of the atoms' densities over the set's usual one. It is large for a dimer.
    density_anomalies: Floats
    volumes_A3_per_atom: Floats  # (n_frames,)


def observe(frames: Sequence[Labelled]) -> Observations:
    """Return the equations of these frames. One whose neighbours cannot be found has no labels in them."""
    elements = np.unique(np.concatenate([frame.numbers for frame in frames]))
    spacing_A, shortest_A = _distances_A(frames)
    basis = make_basis(elements, spacing_A, _SIZE, shortest_A)
    channels = chemical_channels(elements, _PAIR_CHANNELS)
    channels[:, 1:] *= _CHEMICAL_SPREAD
    n_directions = int(np.clip(_FORCE_ROWS // len(frames), _FEWEST_DIRECTIONS, _MOST_DIRECTIONS))
    n_channels = channels.shape[1]
    n_many_body = basis.n_features - basis.n_pair
    n_coefficients = (
        comb(n_channels + 1, 2) * _SIZE.n_fine + min(n_channels, _MANY_BODY_CHANNELS) * n_many_body
    )
    densities = np.zeros((len(frames), 2))
    features = np.zeros((len(frames), FORCES + n_directions, n_coefficients))
    labels = np.full(features.shape[:2], np.nan)
    for number, frame in enumerate(frames):
        moves_A, strains, values = _motions(frame, n_directions, number)
        used = np.isfinite(values)
        used[ENERGY] = True
        with suppress(InputError):
            pairs = find_pairs(frame.positions_A, frame.cell_A, max(basis.cutoff_A, _DENSITY_CUTOFF_A))
            rows = _rows(basis, channels, frame, pairs.within(basis.cutoff_A), moves_A[used], strains[used])
            densities[number] = _log_densities(frame, pairs.within(_DENSITY_CUTOFF_A))
            if np.isfinite(rows).all():
                features[number, used] = rows
                labels[number] = values
    n_atoms = np.array([len(frame.numbers) for frame in frames])
    features[:, :OWN_FORCES] /= n_atoms[:, None, None]
    labels[:, :OWN_FORCES] /= n_atoms[:, None]
    shares = shares_of([frame.numbers for frame in frames])
    means, variances = densities.T
    condensed = means[means > _LEAST_CONDENSED]
    density_anomalies = np.sqrt(
        np.square(means - (np.median(condensed) if len(condensed) else _CLOSE_PACKED)) + variances
    )
    volumes_A3 = np.array([frame.volume_A3 for frame in frames])
    descriptors = features[:, ENERGY, : _SIZE.n_fine + n_many_body]
    return Observations(
        features, labels, shares, n_atoms, descriptors, density_anomalies, volumes_A3 / n_atoms
    )


def _distances_A(frames: Sequence[Labelled]) -> tuple[float, float]:
    """Return the usual distance between neighbours, and the shortest that is at all common."""
    spacings_A = []
    closest_A = []
    for frame in frames[:: len(frames) // _SAMPLED_FRAMES + 1]:
        with suppress(InputError):
            pairs = find_pairs(frame.positions_A, frame.cell_A, _SPACINGS_A[1])
            lengths_A = np.sort(np.linalg.norm(pairs.vectors_A, axis=1))
            padded_A = np.append(lengths_A, _SPACINGS_A[1])
            spacings_A.append(padded_A[min(_NEIGHBOUR * len(frame.numbers), len(lengths_A))])
            closest_A.append(padded_A[0])
    spacing_A = np.clip(np.median(spacings_A or [np.inf]), *_SPACINGS_A)
    return float(spacing_A), max(float(np.quantile(closest_A or [spacing_A], 0.1)), _SHORTEST_A)


def _motions(frame: Labelled, n_directions: int, seed: int) -> tuple[Floats, Floats, Floats]:
    """Return each row's moves of the atoms and strain, as `Basis.rows` takes them, and its label per cell."""
    moves_A = np.zeros((FORCES + n_directions, frame.positions_A.size))
    strains = np.zeros((len(moves_A), 3, 3))
    labels = np.full(len(moves_A), np.nan)
    if frame.energy_eV is not None:
        labels[ENERGY] = frame.energy_eV
    if (stress := frame.stress_eV_per_A3) is not None:
        strains[VOLUME] = np.eye(3) / 3
        strains[SHEAR] = _unit((stress + stress.T) / 2 - np.trace(stress) * strains[VOLUME])
        labels[VOLUME:OWN_FORCES] = (strains[VOLUME:OWN_FORCES] * stress).sum((1, 2)) * frame.volume_A3
    if frame.forces_eV_per_A is not None:
        known = np.flatnonzero(np.isfinite(frame.forces_eV_per_A))
        forces = frame.forces_eV_per_A.ravel()[known]
        if len(known):
            own = _unit(forces) / np.sqrt(len(known))
            directions = np.vstack([own, random_directions(len(known), n_directions, seed)])
            rows = slice(OWN_FORCES, OWN_FORCES + len(directions))
            moves_A[rows, known] = -directions
            labels[rows] = directions @ forces
    return moves_A.reshape(len(moves_A), -1, 3), strains, labels


def _unit(array: Floats) -> Floats:
    return np.asarray(array / max(float(np.linalg.norm(array)), 1e-30))


def _rows(
    basis: Basis, channels: Floats, frame: Labelled, pairs: Pairs, moves_A: Floats, strains: Floats
) -> Floats:
    """Return shape (n_rows, n_coefficients). Those that are blind to the elements come first."""
    present, features = basis.rows_of_pairs(frame.numbers, pairs, moves_A, strains)
    blended = np.tensordot(channels[present], features, (0, 0))
    by_neighbour = channels.T @ blended[..., : basis.n_pair].reshape(*blended.shape[:2], len(channels), -1)
    centres, neighbours = _triangle(channels.shape[1])
    two_body = _PAIR_SPREAD * by_neighbour[centres, :, neighbours]
    many_body = blended[:_MANY_BODY_CHANNELS, :, basis.n_pair :]
    return np.hstack([two_body[0], *many_body, *two_body[1:]])


def _log_densities(frame: Labelled, pairs: Pairs) -> tuple[float, float]:
    """Return the mean and variance over the atoms of the log of how crowded each is, for its size."""
    lengths_A = np.linalg.norm(pairs.vectors_A, axis=1).clip(CONTACT_A)
    radii_A = covalent_radii[frame.numbers]
    terms = ((radii_A[pairs.centres] + radii_A[pairs.others]) / lengths_A) ** 5
    terms *= 1 - (lengths_A / _DENSITY_CUTOFF_A) ** 4
    logs = np.log(np.bincount(pairs.centres, terms, len(radii_A)) + 0.01)
    return float(logs.mean()), float(logs.var())
