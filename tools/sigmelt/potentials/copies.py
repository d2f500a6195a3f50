"""Near copies among frames, which must not stand on both sides of a test."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from libsigio.labelled import Labelled
from libsigio.units import Complexes, Floats, Ints

# Given some frames' numbers, which of all frames is each one near: shape (n_given, n_frames).
Nearness = Callable[[Ints], NDArray[np.bool_]]
_ROWS = 256
# A wave is long against the 0.1 Å between near copies, and this many give a distance to about a tenth.
_WAVE_NUMBER_PER_A, _WAVES = 3.0, 96


def within(vectors: Floats, radius: float) -> Nearness:
    """vectors: shape (n_frames, n_dimensions)."""
    centred = vectors - vectors.mean(0)
    squares = np.einsum("ij,ij->i", centred, centred)
    return lambda rows: squares[rows, None] + squares - 2 * centred[rows] @ centred.T < radius**2


def _rows(near: Nearness, n_frames: int) -> Iterator[tuple[int, NDArray[np.bool_]]]:
    for start in range(0, n_frames, _ROWS):
        yield from enumerate(near(np.arange(start, min(start + _ROWS, n_frames))), start)


def blocks(near: Nearness, n_frames: int, size: int) -> Ints:
    """Number the frames by block. In file order, a block gathers frames and their copies up to `size`.

    Unlike connected groups, this cuts a trajectory in which every frame is near the next.
    """
    block, current, count = np.full(n_frames, -1), 0, 0
    for frame, row in _rows(near, n_frames):
        if block[frame] < 0:
            row[frame] = True
            row &= block < 0
            block[row], count = current, count + int(row.sum())
            if count >= size:
                current, count = current + 1, 0
    return block


def parts_touched(near: Nearness, part: Ints) -> Ints:
    """Return bits per frame: bit p is set if the frame, or a near copy of it, is in part p (0 to 62)."""
    touched = 1 << part.astype(np.int64)
    for frame, row in _rows(near, len(part)):
        touched[row] |= 1 << int(part[frame])
    return touched


def runs(frames: Sequence[Labelled], within_A: float) -> Iterator[tuple[Ints, Nearness]]:
    """Yield each set of frames that list the same elements in the same order, as the frames of one MD run do.

    Two of them are near if the RMS distance between their atoms, with the change of the cell's edges, is
    under `within_A`. The nearness numbers the frames within their set.
    """
    sets = defaultdict(list)
    for number, frame in enumerate(frames):
        sets[frame.numbers.tobytes()].append(number)
    for members in sets.values():
        first = _phases(frames[members[0]])
        yield np.array(members), within(np.array([_place_A(frames[m], first) for m in members]), within_A)


def _phases(frame: Labelled) -> Complexes:
    return np.exp(2j * np.pi * frame.positions_A @ np.linalg.inv(frame.cell_A))


def _place_A(frame: Labelled, reference: Complexes) -> Floats:
    """Each fractional coordinate goes on a circle as long as its edge, so that wrapping changes nothing."""
    phases = _phases(frame)
    # Nor does a shift of all atoms.
    angles = np.angle(phases) - np.angle((phases / reference).sum(0))
    edges_A = _edges_A(frame)
    circles_A = np.array([np.cos(angles), np.sin(angles)]) * edges_A[:3] / (2 * np.pi)
    return np.concatenate([circles_A.ravel() / np.sqrt(len(angles)), edges_A / np.sqrt(6)])


def reordered(frames: Sequence[Labelled], within_A: float) -> Iterator[tuple[Ints, Nearness]]:
    """As `runs`, for each set of frames with the same atoms in any order."""
    sets = defaultdict(list)
    for number, frame in enumerate(frames):
        sets[np.sort(frame.numbers).tobytes()].append(number)
    for members in sets.values():
        yield np.array(members), within(unordered_places_A([frames[m] for m in members]), within_A)


def unordered_places_A(frames: Sequence[Labelled]) -> Floats:
    """Return a point for each frame of one formula, which no shift or reordering of its atoms moves.

    The points of near copies are apart by about the RMS distance between their atoms, and those of
    independent frames by two thirds of it. The coordinates are the moduli of structure factors: a
    displacement u changes the one at k by k·u, and half of its square goes into the modulus.
    """
    edges_A = np.median([np.linalg.norm(frame.cell_A, axis=1) for frame in frames], axis=0)
    reach = np.ceil(_WAVE_NUMBER_PER_A * edges_A / (2 * np.pi)).astype(int)
    indices = np.random.default_rng(0).integers(-reach, reach + 1, (_WAVES, 3))
    indices = indices[indices.any(1)]
    elements = np.unique(frames[0].numbers)
    places_A = []
    for frame in frames:
        waves_per_A = 2 * np.pi * np.linalg.inv(frame.cell_A) @ indices.T
        # Each element scatters with its own phase.
        kinds = 2 * np.pi * np.searchsorted(elements, frame.numbers) / (len(elements) + 1)
        moduli = np.abs(np.exp(1j * (frame.positions_A @ waves_per_A + kinds[:, None])).sum(0))
        scales_A = np.sqrt(6 / len(indices) / len(kinds)) / np.linalg.norm(waves_per_A, axis=0)
        places_A.append(np.concatenate([moduli * scales_A, _edges_A(frame) / np.sqrt(6)]))
    return np.array(places_A)


def _edges_A(frame: Labelled) -> Floats:
    """The lengths of the cell's vectors and of its faces' diagonals."""
    return np.asarray(np.linalg.norm([*frame.cell_A, *(frame.cell_A + frame.cell_A[[1, 2, 0]])], axis=1))
