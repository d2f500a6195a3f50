"""Near copies (near-duplicates) among frames, which must not leak from a training set into its test."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from libsigio.labelled import Labelled
from libsigio.units import Complexes, Floats, Ints

# Given some frames' numbers, which of all frames is each one near: shape (n_given, n_frames).
Nearness = Callable[[Ints], NDArray[np.bool_]]
_ROWS = 256
# A wave is long against the 0.1 Å between near copies, and this many give a distance to about a tenth.
_WAVE_NUMBER_PER_A = 3.0
_WAVES = 96
# Of the distance asked for. Independent frames look nearer than they are, and by their moduli half as far.
_IN_PLACE_SHARE = 0.7
_SHIFTED_SHARE = 0.35


def within(vectors: Floats, radius: float) -> Nearness:
    """Return the nearness of frames whose `vectors`, (n_frames, n_dimensions), are within `radius`."""
    centred = vectors - vectors.mean(0)
    squares = np.einsum("ij,ij->i", centred, centred)
    return lambda rows: squares[rows, None] + squares - 2 * centred[rows] @ centred.T < radius**2


def _rows(near: Nearness, n_frames: int) -> Iterator[tuple[int, NDArray[np.bool_]]]:
    for start in range(0, n_frames, _ROWS):
        yield from enumerate(near(np.arange(start, min(start + _ROWS, n_frames))), start)


def blocks(near: Nearness, n_frames: int, size: int) -> Ints:
    """Return each frame's block, (n_frames,). In file order, a block takes frames and their copies to `size`.

    Unlike connected groups, this cuts a trajectory in which every frame is near the next.
    """
    block = np.full(n_frames, -1)
    current = 0
    count = 0
    for frame, row in _rows(near, n_frames):
        if block[frame] < 0:
            row[frame] = True
            row &= block < 0
            block[row] = current
            count += int(row.sum())
            if count >= size:
                current += 1
                count = 0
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
    """Return a vector whose distance from another frame's is about the RMS distance between their atoms.

    Each fractional coordinate goes on a circle as long as its edge, so that wrapping changes nothing.
    """
    phases = _phases(frame)
    # A shift of all atoms changes nothing either.
    angles = np.angle(phases) - np.angle((phases / reference).sum(0))
    edges_A = _edges_A(frame)
    circles_A = np.array([np.cos(angles), np.sin(angles)]) * edges_A[:3] / (2 * np.pi)
    return np.concatenate([circles_A.ravel() / np.sqrt(len(angles)), edges_A / np.sqrt(6)])


def reordered(frames: Sequence[Labelled], within_A: float) -> Iterator[tuple[Ints, Nearness]]:
    """Yield as `runs` does, for each set of frames with the same atoms in any order, by structure factors."""
    sets = defaultdict(list)
    for number, frame in enumerate(frames):
        sets[np.sort(frame.numbers).tobytes()].append(number)
    for members in sets.values():
        factors_A = _structure_factors_A([frames[m] for m in members])
        edges_A = np.array([_edges_A(frames[m]) for m in members]) / np.sqrt(6)
        in_place = within(np.hstack([factors_A.real, factors_A.imag, edges_A]), _IN_PLACE_SHARE * within_A)
        # A shift of all atoms turns only the phases. Half of a small change's square is in the moduli.
        shifted = within(np.hstack([np.sqrt(2) * np.abs(factors_A), edges_A]), _SHIFTED_SHARE * within_A)
        yield np.array(members), _either(in_place, shifted)


def of_all_frames(sets: Iterable[tuple[Ints, Nearness]], n_frames: int) -> Nearness:
    """Return one nearness from those within sets that hold each frame once, as `runs` yields them."""
    listed = list(sets)
    set_of, place = np.empty((2, n_frames), int)
    for number, (members, _) in enumerate(listed):
        set_of[members] = number
        place[members] = np.arange(len(members))

    def near(rows: Ints) -> NDArray[np.bool_]:
        found = np.zeros((len(rows), n_frames), bool)
        for number in np.unique(set_of[rows]):
            members, near_in_set = listed[number]
            chosen = np.flatnonzero(set_of[rows] == number)
            found[np.ix_(chosen, members)] = near_in_set(place[rows[chosen]])
        return found

    return near


def _either(first: Nearness, second: Nearness) -> Nearness:
    return lambda rows: first(rows) | second(rows)


def _structure_factors_A(frames: Sequence[Labelled]) -> Complexes:
    """Return shape (n_frames, n_waves), for frames of one formula.

    A displacement u changes an atom's term at k by k·u. So scaled by 1/k, the rows of near copies are apart
    by about the RMS distance between their atoms.
    """
    edges_A = np.median([np.linalg.norm(frame.cell_A, axis=1) for frame in frames], axis=0)
    reach = np.ceil(_WAVE_NUMBER_PER_A * edges_A / (2 * np.pi)).astype(int)
    indices = np.random.default_rng(0).integers(-reach, reach + 1, (_WAVES, 3))
    indices = indices[indices.any(1)]
    elements = np.unique(frames[0].numbers)
    rows_A = []
    for frame in frames:
        waves_per_A = 2 * np.pi * np.linalg.inv(frame.cell_A) @ indices.T
        # Each element scatters with a phase of its own.
        phases = 2 * np.pi * np.searchsorted(elements, frame.numbers) / (len(elements) + 1)
        factors = np.exp(1j * (frame.positions_A @ waves_per_A + phases[:, None])).sum(0)
        rows_A.append(factors * np.sqrt(3 / len(indices) / len(phases)) / np.linalg.norm(waves_per_A, axis=0))
    return np.array(rows_A)


def _edges_A(frame: Labelled) -> Floats:
    """Return the lengths of the cell's vectors and of its faces' diagonals, shape (6,)."""
    return np.asarray(np.linalg.norm([*frame.cell_A, *(frame.cell_A + frame.cell_A[[1, 2, 0]])], axis=1))
