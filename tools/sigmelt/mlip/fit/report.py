"""How the fitted potential does on each set: a table, and a parity plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from ase.units import GPa

from libsigio.labelled import Labelled
from libsigio.units import Floats

from ..errors import Errors

# Each frame as labelled, and as predicted.
Compared = Sequence[tuple[Labelled, Labelled]]
_MOST_POINTS = 5000
_AXES = ("energy, eV/atom", "force, eV/Å", "stress, GPa")
_COLOURS = {"training": "0.7", "validation": "C0", "test": "C3"}


def errors_of(compared: Compared) -> Errors:
    errors = Errors()
    for labelled, predicted in compared:
        errors.add(labelled, predicted)
    return errors


def _values(frame: Labelled) -> list[Floats | None]:
    energy = frame.energy_eV
    forces = frame.forces_eV_per_A
    stress = frame.stress_eV_per_A3
    return [
        None if energy is None else np.array([energy / len(frame.numbers)]),
        None if forces is None else forces.ravel(),
        None if stress is None else stress[np.triu_indices(3)] / GPa,
    ]


def plot_parity(path: Path, sets: Mapping[str, Compared]) -> None:
    from libsigio.figures import new_figure

    panels: dict[str, dict[str, list[Floats]]] = {}
    for name, compared in sets.items():
        for labelled, predicted in compared:
            for axis, x, y in zip(_AXES, _values(labelled), _values(predicted), strict=True):
                if x is not None and y is not None:
                    panels.setdefault(axis, {}).setdefault(name, []).append(np.array([x, y])[:, ~np.isnan(x)])
    with new_figure(path, (4.0 * len(panels), 4.0)) as figure:
        for number, axis in enumerate(sorted(panels, key=_AXES.index), 1):
            axes = figure.add_subplot(
                1, len(panels), number, xlabel=f"labelled {axis}", ylabel=f"predicted {axis}"
            )
            for name, parts in panels[axis].items():
                labels, ours = np.hstack(parts)
                label = f"{name}: RMSE {np.sqrt(np.mean((ours - labels) ** 2)):.3g}"
                shown = slice(None, None, len(labels) // _MOST_POINTS + 1)
                axes.plot(labels[shown], ours[shown], ".", color=_COLOURS[name], markersize=4, label=label)
            axes.axline((labels[0], labels[0]), slope=1, color="k", linewidth=0.6)
            axes.locator_params(nbins=5)
            axes.legend(loc="upper left", frameon=False)
