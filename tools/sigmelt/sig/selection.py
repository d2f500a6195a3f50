"""Choosing which structures to calculate next."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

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

# Medoids are chosen among so many structures, or five per medoid: the cost grows with the square.
POOL = 2000
MAX_POOL = 20_000


@dataclass(frozen=True)
class Selection:
    frames: list[Frame]  # in the order of the input
    covered: int  # skipped, because the archive has them


def select(
    frames: Sequence[Frame],
    count: int,
    *,
    archive: Path | None = None,
    like: Setup | None = None,
    radius: float = SAME,
    seed: int = 0,
    on_error: OnError = raise_error,
) -> Selection:
    """Return `count` distinct frames that represent the rest, or all if there are no more than that."""
    size = max(POOL, 5 * count)
    pool = {}
    covered = 0
    seen = set()
    if min(size, len(frames)) > MAX_POOL and count < len(frames):
        cause = f"choosing {count} of so many is beyond the limit of {MAX_POOL // 5}"
        raise InputError(frames[0].source, cause, "Split the file, and choose from each part")
    with ExitStack() as stack:
        searcher = Searcher(stack.enter_context(Archive(archive))) if archive else None
        for position in _fair_order(frames, np.random.default_rng(seed)):
            frame = frames[position]
            if (key := structure_hash(frame.structure)) in seen:
                continue
            seen.add(key)
            try:
                values = fingerprint(frame.structure, frame.where)
            except InputError as error:
                on_error(error)
                continue
            if (gap := _distance_to_archive(searcher, frame, values, like) if searcher else np.inf) <= radius:
                covered += 1
                continue
            pool[position] = values, gap
            if len(pool) == size:
                break
    positions = sorted(pool)
    if len(positions) > count:
        matrix = distance_matrix([frames[p].structure for p in positions], [pool[p][0] for p in positions])
        positions = [
            positions[k] for k in choose_medoids(matrix, count, np.array([pool[p][1] for p in positions]))
        ]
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
