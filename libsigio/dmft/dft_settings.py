"""What sets a run's energy besides its state. A start may cross these settings, and a set of labels not."""

from collections.abc import Mapping
from math import pi
from typing import Annotated

from msgspec import Meta, Struct

from ..structure import Structure

# One mesh has this range of spacings over a factor of 2.2 in volume. Meshes of 3³ and 4³ differ by more.
KPOINT_SPACING_RATIO = 1.3
# Two descriptions of one structure agree better than this, and two meshes on it do not.
_SAME_MESH_RATIO = 1.002


class DftSettings(Struct, frozen=True):
    """`values` are compared as text, by name. What is absent or null is unknown."""

    values: dict[str, str] = {}
    kpoint_spacing_per_A: Annotated[float, Meta(gt=0)] | None = None


def kpoint_spacing_per_A(structure: Structure, n_kpoints: float) -> float | None:
    """Return the edge of the cube of reciprocal space, 2π included, that each k-point of the zone has."""
    volume_A3 = structure.volume_A3_per_atom * len(structure.symbols)
    return float(f"{2 * pi / (n_kpoints * volume_A3) ** (1 / 3):.5g}") if n_kpoints >= 1 else None


def settings_difference(first: DftSettings | None, second: DftSettings | None) -> str | None:
    """Name a setting that two runs of one structure are known to differ in, or return None."""
    if not (first and second):
        return None
    for name, value in first.values.items():
        if second.values.get(name, value) != value:
            return f"{name} is {value}, not {second.values[name]}"
    ours = first.kpoint_spacing_per_A
    theirs = second.kpoint_spacing_per_A
    if ours and theirs and max(ours, theirs) > _SAME_MESH_RATIO * min(ours, theirs):
        return f"the k-point spacing is {ours:g} per Å, not {theirs:g}"
    return None


def join_state(state: str, values: Mapping[str, str]) -> str:
    """Return a label's `state`: the correlated problem, then `; name = value` for each setting."""
    return "; ".join([state, *(f"{name} = {value}" for name, value in values.items())])


def split_state(text: str) -> tuple[str, dict[str, str]]:
    """Undo `join_state`."""
    state, *entries = text.split("; ")
    return state, {name: value for name, _, value in (entry.partition(" = ") for entry in entries)}
