"""Choosing which structures to calculate next."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from libsigio.archive import Archive
from libsigio.errors import InputError
from libsigio.formats.jsonl import OnError, raise_error
from libsigio.formats.sigma import Setup
from libsigio.frames import Frame
from libsigio.state import state_of
from libsigio.structure import structure_hash
from libsigio.units import Floats

from .fingerprint import SAME, fingerprint
from .geometry.medoids import choose_medoids, distance_matrix
from .transfer.donors import NoDonorError, Searcher, eligible_groups

if TYPE_CHECKING:
    from .learn.model import Model
    from .learn.spins import MagneticOrder

# The choice is among so many structures, or five for each one chosen: the cost grows with the square.
POOL = 2000
POOL_PER_CHOICE = 5
# The matrix of distances then takes 3.2 GB.
MAX_POOL = 20_000


@dataclass(frozen=True)
class Selection:
    """What `select` chose."""

    frames: list[Frame]  # in the order of the input
    covered: int  # skipped, because the archive or the model's training set has them


@dataclass(frozen=True)
class _Candidate:
    position: int  # among the frames
    fingerprint: Floats
    to_archive: float  # the distance to the nearest finished run


def select(
    frames: Sequence[Frame],
    count: int,
    *,
    archive: Path | None = None,
    model: Model | None = None,
    like: Setup | None = None,
    order: MagneticOrder | None = None,
    radius: float = SAME,
    seed: int = 0,
    on_error: OnError = raise_error,
) -> Selection:
    """Return `count` distinct frames, or all if there are no more than that.

    They represent the rest, as medoids. With a `model` they are those on which it is least sure; a
    spin-polarised one takes their spins from `order`.
    Frames within the fingerprint distance `radius` of one in the `archive` are skipped.
    """
    size = max(POOL, POOL_PER_CHOICE * count)
    if min(size, len(frames)) > MAX_POOL and count < len(frames):
        cause = f"choosing {count} of so many is beyond the limit of {MAX_POOL // POOL_PER_CHOICE}"
        raise InputError(frames[0].source, cause, "Split the file, and choose from each part")
    acquisition = None
    if model:
        from .learn.acquisition import Acquisition

        acquisition = Acquisition(model, like, order)
    covered = 0

    def candidates(searcher: Searcher | None) -> Iterator[_Candidate]:
        nonlocal covered
        seen = set()
        for position in _fair_order(frames, np.random.default_rng(seed)):
            frame = frames[position]
            try:
                if (
                    key := (structure_hash(frame.structure), acquisition and acquisition.spins(frame))
                ) in seen:
                    continue
                seen.add(key)
                values = fingerprint(frame.structure, frame.where)
                gap = _distance_to_archive(searcher, frame, values, like) if searcher else np.inf
                if gap <= radius or (acquisition and not acquisition.offer(position, frame)):
                    covered += 1
                else:
                    yield _Candidate(position, values, gap)
            except InputError as error:
                on_error(error)

    with ExitStack() as stack:
        searcher = Searcher(stack.enter_context(Archive(archive))) if archive else None
        pool = sorted(islice(candidates(searcher), size), key=lambda one: one.position)
    positions = [one.position for one in pool]
    if len(pool) > count and acquisition:
        positions = sorted(acquisition.least_sure(count))
    elif len(pool) > count:
        matrix = distance_matrix([frames[p].structure for p in positions], [one.fingerprint for one in pool])
        medoids = choose_medoids(matrix, count, np.array([one.to_archive for one in pool]))
        positions = [positions[k] for k in medoids]
    return Selection([frames[position] for position in positions], covered)


def _fair_order(frames: Sequence[Frame], random: np.random.Generator) -> list[int]:
    """Return the positions in the order in which they enter the pool. No cell formula is left out of it."""
    if len(frames) <= POOL:
        return list(range(len(frames)))
    shuffled = random.permutation(len(frames)).tolist()
    firsts = {tuple(sorted(frames[position].structure.symbols)): position for position in shuffled}
    return [*firsts.values(), *shuffled]


def _distance_to_archive(searcher: Searcher, frame: Frame, values: Floats, like: Setup | None) -> float:
    keys = searcher.keys
    try:
        found = eligible_groups(keys, frame.structure, state_of(like) if like else None, False, frame.where)
    except NoDonorError:
        return np.inf
    hits = searcher.ranked(frame.structure, values, [group for group in found.donors if keys[group].complete])
    return next((hit.distance for hit in hits), np.inf)
