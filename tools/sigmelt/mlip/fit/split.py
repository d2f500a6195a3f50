"""Dividing frames into training, validation and test sets, with no near copy in two of them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from libsigio.errors import InputError
from libsigio.labelled import Labelled
from libsigio.units import Floats, Ints
from sigmelt.potentials import copies
from sigmelt.potentials.neighbours import find_pairs

_TRAINING = 0
_LEFT_OUT = 3
# A frame's descriptor is its radial distribution function, smeared onto these shells.
_SHELLS_A = np.linspace(1.0, 4.5, 8)
_REACH_A = 5.0
# Far above the effect of printing positions to five decimals, and far below that of any real change.
_SAME_DESCRIPTOR = 2e-4
# How often `near_A` may be halved, for frames that are too alike to split.
_HALVINGS = 4


class Split(NamedTuple):
    """The three sets of a fit. The last two may be empty."""

    training: list[Labelled]
    validation: list[Labelled]
    test: list[Labelled]


class CloseSplit(Split):
    """A split whose held-out frames are nearer the others than was asked, so that they test nothing."""


def split_frames(
    frames: Sequence[Labelled], shares: Sequence[float], near_A: float, rng: np.random.Generator,
    say: Callable[[str], None],
) -> Split:  # fmt: skip
    """Return the frames divided at random, with near copies kept in one set.

    shares: of training, validation and test, summing to 1. `near_A` is as in `copies.runs`.
    """
    wanted = np.array([max(1, round(share * len(frames))) if share else 0 for share in shares[1:]])
    if not wanted.any():
        return Split(list(frames), [], [])
    descriptors = np.array([_descriptor(frame) for frame in frames])
    for radius_A in near_A / 2 ** np.arange(_HALVINGS + 1):
        part = _parts(frames, _nearness(frames, descriptors, radius_A), wanted, rng)
        counts = np.bincount(part, minlength=4)
        if counts[_TRAINING] and (3 * counts[1:3] >= wanted).all():
            break
    else:
        cause = f"{len(frames)} frames are too few, or too much alike, to hold any out"
        raise InputError("--split", cause, "Give more varied frames, or fit all with --split 100/0/0")
    if radius_A < near_A:
        say(
            f"the frames are so alike that held-out ones are only {radius_A:.2g} Å from the rest, so their"
            f" errors would flatter the fit and are withheld; --near {radius_A:g} shows them"
        )
    unused = f"; {counts[_LEFT_OUT]} unused, as near copies of another set" if counts[_LEFT_OUT] else ""
    say(f"split: {counts[0]} for training, {counts[1]} for validation and {counts[2]} for the test{unused}")
    sets = ([frame for frame, p in zip(frames, part, strict=True) if p == n] for n in range(3))
    return Split(*sets) if radius_A == near_A else CloseSplit(*sets)


def _descriptor(frame: Labelled) -> Floats:
    """Return numbers that a frame shares with its rotations, reorderings and supercells."""
    pairs = find_pairs(frame.positions_A, frame.cell_A, _REACH_A, half=True)
    distances_A = np.linalg.norm(pairs.vectors_A, axis=1)
    shells = np.exp(-4 * (distances_A[:, None] - _SHELLS_A) ** 2) * (1 - distances_A[:, None] / _REACH_A) ** 2
    kinds = 2 + np.sin(frame.numbers)
    sums = np.array([np.ones(len(shells)), kinds[pairs.centres] * kinds[pairs.others]]) @ shells
    return np.append(sums / len(kinds), kinds.mean())


def _nearness(frames: Sequence[Labelled], descriptors: Floats, radius_A: float) -> copies.Nearness:
    equivalent = copies.within(descriptors, _SAME_DESCRIPTOR)
    in_order = copies.of_all_frames(copies.runs(frames, radius_A), len(frames))
    in_any_order = copies.of_all_frames(copies.reordered(frames, radius_A), len(frames))
    return lambda rows: equivalent(rows) | in_order(rows) | in_any_order(rows)


def _groups(near: copies.Nearness, n_frames: int, largest: int) -> list[list[int]]:
    """Join frames through chains of near copies, but cut a chain longer than `largest` into stretches."""
    chain = np.arange(n_frames)
    for rows in np.array_split(np.arange(n_frames), n_frames // 256 + 1):
        for row in near(rows):
            if len(joined := np.unique(chain[row])) > 1:
                chain[np.isin(chain, joined)] = joined[0]
    stretch = np.zeros(n_frames, int)
    for long in np.flatnonzero(np.bincount(chain) > largest):
        members = np.flatnonzero(chain == long)
        stretch[members] = copies.blocks(lambda rows: near(members[rows])[:, members], len(members), largest)  # noqa: B023
    groups = defaultdict(list)
    for frame in range(n_frames):
        groups[chain[frame], stretch[frame]].append(frame)
    return list(groups.values())


def _parts(frames: Sequence[Labelled], near: copies.Nearness, wanted: Ints, rng: np.random.Generator) -> Ints:
    groups = _groups(near, len(frames), max(1, int(wanted[wanted > 0].min()) // 2))
    # A model cannot be asked about an element that it was never shown.
    holders = Counter(number for group in groups for number in _numbers(frames, group))
    part = np.zeros(len(frames), int)
    room = wanted.astype(float)
    for index in rng.permutation(len(groups)):
        group = groups[index]
        held = int(room.argmax())
        if len(group) <= room[held] + wanted[held] / 5 and room[held] > 0:
            numbers = _numbers(frames, group)
            if all(holders[number] > 1 for number in numbers):
                part[group] = held + 1
                room[held] -= len(group)
                holders.subtract(numbers)
    # Where a chain was cut, the later set gives up the frames that touch an earlier one.
    part[copies.parts_touched(near, part) & ((1 << part) - 1) > 0] = _LEFT_OUT
    return part


def _numbers(frames: Sequence[Labelled], group: list[int]) -> set[int]:
    return {number for frame in group for number in frames[frame].numbers.tolist()}
