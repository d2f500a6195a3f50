"""Labels as ideal supercells in extended XYZ (`lattice-cells/1`)."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from libsigio.formats.extxyz import format_atoms
from libsigio.formats.lattice_labels import Label
from libsigio.version import VERSION

from .collection import column, decoration_of, merged_by_decoration

CELLS_FORMAT = "lattice-cells/1"
_ENERGIES = (
    "e_lattice_eV_per_atom",
    "e_formation_eV_per_atom",
    "uncertainty_meV_per_atom",
    "e_relaxed_eV_per_atom",
    "relaxed_uncertainty_meV_per_atom",
    "formation_uncertainty_meV_per_atom",
)
_COPIED = "a_relaxed_A", "decoration", "order", "formation_note", "e_above_hull_eV_per_atom", "ground_state"


def common_constants(labels: Sequence[Label]) -> tuple[float, float | None]:
    """The median relaxed a in Å, and c/a for hcp, rounded so that they can be typed again."""
    a_A, c_over_a = (
        round(float(np.median(column(labels, n))), 3) for n in ("a_relaxed_A", "c_over_a_relaxed")
    )
    return a_A, None if np.isnan(c_over_a) else c_over_a


def merged(labels: Sequence[Label]) -> list[Label]:
    """One label per decoration. The uncertainty is averaged too, as its frames share part of their error."""
    means = {name: merged_by_decoration(labels, name) for name in _ENERGIES}
    return [
        replace(
            labels[position],
            **{name: None if np.isnan(v[n]) else float(v[n]) for name, (_, v) in means.items()},
        )
        for n, position in enumerate(means[_ENERGIES[0]][0])
    ]


def ideal_frame(label: Label, a_A: float, c_over_a: float | None, is_mean: bool = False) -> str:
    """Return the label's decoration on ideal sites with these constants, as one frame of extended XYZ.

    A label that `is_mean` of several frames leaves out what belongs to one of them.
    """
    cell_A, positions_A = decoration_of(label).ideal_A(a_A, c_over_a)
    # Rounding first keeps an atom on a face from landing on the far one.
    fractional = (positions_A @ np.linalg.inv(cell_A)).round(12) % 1
    keys = {
        "format": CELLS_FORMAT,
        "id": label.id,
        "index": label.index,
        "source": label.source,
        "parent": label.lattice,
        "a_A": a_A,
        "c_over_a": c_over_a,
        "energy": (label.chosen_eV_per_atom or 0) * len(label.symbols),
        "energy_kind": label.label_kind or "lattice",
        **{name: getattr(label, name) for name in (*_ENERGIES, *_COPIED)},
        **({} if is_mean else {"e_dft_eV_per_atom": label.e_dft_eV_per_atom, "strain_A": label.strain_A}),
        "written_by": f"rhea-export {VERSION}",
    }
    return format_atoms(label.symbols, cell_A, fractional @ cell_A, keys)
