"""Which records of an archive may serve a structure, and which of those are nearest to it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from heapq import merge
from typing import Any

from msgspec.structs import replace

from libsigio.archive import Archive, Group, GroupKey
from libsigio.errors import InputError
from libsigio.state import State, best_fitting, describe, mismatch, one_temperature, same_state
from libsigio.structure import Structure
from libsigio.units import Floats

from ..geometry.search import Index, summarise
from .other_states import can_move


class NoDonorError(InputError):
    """No record of the archive may serve this structure. The cause names the rule."""

    def __init__(self, where: str, rule: str, remedy: str) -> None:
        super().__init__(where, f"no eligible donor: {rule}", remedy)


@dataclass(frozen=True)
class Eligible:
    """Groups of one state: those that may be donors, and those that also inform the trend of μ."""

    donors: list[int]
    for_mu: list[int]
    notes: list[str]


def formula(composition: Sequence[tuple[str, int]]) -> str:
    """Return a cell formula, such as "Fe2O3"."""
    return "".join(f"{symbol}{count if count > 1 else ''}" for symbol, count in composition)


def eligible_groups(
    keys: Sequence[GroupKey], structure: Structure, like: State | None, other_cells: bool, where: str
) -> Eligible:
    """Return the groups that may serve `structure`, or raise NoDonorError with the rule that failed.

    The rules are on the elements, the state and the cell formula, as in the warm-start paper, Appendix F.
    """
    wanted = tuple(structure.composition.items())
    found = [k for k, key in enumerate(keys) if dict(key.composition).keys() == dict(wanted).keys()]
    if not found:
        held = sorted({formula(key.composition) or "records without a structure" for key in keys})
        held = held or ["nothing outside the held-out window"]
        rule = (
            f"donors must have the elements of {formula(wanted)}, and the archive has {', '.join(held[:8])}"
        )
        raise NoDonorError(where, rule, "Encode a finished run of this material, with its structure")
    pool = [k for k in found if keys[k].complete] or found
    state, notes = _one_state([keys[k].state for k in pool], like, where)
    pool = [k for k in pool if same_state(keys[k].state, state)]
    scaled = [k for k in pool if _same_proportions(keys[k].composition, wanted)]
    donors = scaled if other_cells else [k for k in pool if keys[k].composition == wanted]
    if not donors:
        held = sorted({formula(keys[k].composition) for k in pool})
        rule = (
            f"donors must have the cell formula {formula(wanted)}, and the archive has {', '.join(held[:8])}"
        )
        raise NoDonorError(where, rule, "Pass --other-cells to allow them" if scaled else "Run this one cold")
    partial = [k for k in found if k not in pool and not keys[k].complete and keys[k].composition == wanted]
    usable = [k for k in partial if not mismatch(keys[k].state, state, trust_unknown=True)]
    if undated := [k for k in partial if k not in usable and keys[k].state.beta_per_eV is None]:
        if one_temperature(keys[k].state for k in found):
            at_ours = {k: replace(keys[k].state, beta_per_eV=state.beta_per_eV) for k in undated}
            usable += [k for k, other in at_ours.items() if not mismatch(other, state, trust_unknown=True)]
        verb = "are taken to be at the donors'" if set(undated) & set(usable) else "are not used"
        notes.append(f"records with μ alone and no temperature {verb}; sig-encode takes --temperature")
    return Eligible(donors, donors + usable, notes)


def states_in_reach(
    keys: Sequence[GroupKey], structure: Structure, wanted: State, other_cells: bool
) -> list[State]:
    """Return the states with donors for `structure` that differ from `wanted` in T, U or J at most."""
    composition = tuple(structure.composition.items())
    states = list[State]()
    for key in keys:
        scaled = dict(key.composition).keys() == dict(composition).keys() and other_cells
        serves = key.composition == composition or (
            scaled and _same_proportions(key.composition, composition)
        )
        new = not any(same_state(key.state, state) for state in states)
        if key.complete and serves and new and can_move(key.state, wanted):
            states.append(key.state)
    return states


def _same_proportions(first: Sequence[tuple[str, int]], second: Sequence[tuple[str, int]]) -> bool:
    return all(a * second[0][1] == b * first[0][1] for (_, a), (_, b) in zip(first, second, strict=True))


def _one_state(offered: list[State], like: State | None, where: str) -> tuple[State, list[str]]:
    states = list[State]()
    notes = []
    for state in offered:
        if not any(same_state(state, other) for other in states):
            states.append(state)
    if like:
        matching = best_fitting(states, like)
        if not matching:
            rules = "; or ".join(
                dict.fromkeys(str(mismatch(state, like, trust_unknown=True)) for state in states)
            )
            remedy = "Run one structure of this state cold, and encode it"
            if any(can_move(state, like) for state in states):
                remedy += "; or let sig-retrieve carry a start here, with --other-states"
            raise NoDonorError(where, rules, remedy)
        if mismatch(matching[0], like):
            notes.append(
                "the donors do not state U and J, so those are not checked; sig-encode takes --U and --J"
            )
        states = matching
    if len(states) > 1:
        cause = "the archive has several states for these elements:\n    " + "\n    ".join(
            map(describe, states)
        )
        remedy = "Keep those states in separate archives" if like else "Choose one with --like RUN"
        raise InputError(where, cause, remedy)
    return states[0], notes


@dataclass(frozen=True, order=True)
class Hit:
    """A record's fingerprint distance from a query, and its place in the archive."""

    distance: float
    group: int
    position: int


class Searcher:
    """An archive whose groups are loaded when first asked for, cut down to the records `admitted`."""

    def __init__(self, archive: Archive, admitted: Callable[[Group], Any] | None = None) -> None:
        self.archive = archive
        self.keys = archive.keys
        self.group: Callable[[int], Group] = cache(archive.group)
        if admitted:
            groups = [group.subset(admitted(group)) for group in map(archive.group, range(len(self.keys)))]
            groups = [group for group in groups if len(group.rows)]
            self.keys = [group.key for group in groups]
            self.group = groups.__getitem__
        self._index: Callable[[int], Index] = cache(self._new_index)
        self.summaries: Callable[[int], Floats] = cache(self._summarise)

    def _summarise(self, number: int) -> Floats:
        index = self._index(number)
        return summarise(index.fingerprints, index.counts, self.group(number).volumes_A3_per_atom)

    def _new_index(self, number: int) -> Index:
        group = self.group(number)
        return Index(group.fingerprints, [count for _, count in group.key.composition])

    def ranked(
        self,
        structure: Structure,
        query: Floats,
        groups: Sequence[int],
        mask: Callable[[Group], Any] | None = None,
    ) -> Iterator[Hit]:
        """Yield the records of `groups` that `mask` admits, nearest to the fingerprint `query` first."""
        counts = list(structure.composition.values())

        def hits(number: int) -> Iterator[Hit]:
            found = self._index(number).ranked(query, counts, mask(self.group(number)) if mask else None)
            return (Hit(distance, number, position) for distance, position in found)

        return merge(*map(hits, groups))
