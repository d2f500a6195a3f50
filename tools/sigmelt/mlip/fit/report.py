"""How the fitted potential does on each set: a table, and a parity plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from libsigio.labelled import Labelled
from libsigio.units import Floats

from ..errors import Errors, paired_values

# Each frame as labelled, and as predicted.
Compared = Sequence[tuple[Labelled, Labelled]]
_MOST_POINTS = 5000
_UNITS = {"energy": "eV/atom", "force": "eV/Å", "stress": "GPa"}
_COLOURS = {"training": "0.7", "validation": "C0", "test": "C3"}


def errors_of(compared: Compared) -> Errors:
    """Return the statistics of predicted minus labelled, over all these frames."""
    errors = Errors()
    for labelled, predicted in compared:
        errors.add(labelled, predicted)
    return errors


def plot_parity(path: Path, sets: Mapping[str, Compared]) -> None:
    """Draw predictions against labels, with a panel for each of energy, force and stress that there is."""
    from libsigio.figures import new_figure

    panels: dict[str, dict[str, list[Floats]]] = {}
    for name, compared in sets.items():
        for labelled, predicted in compared:
            for quantity, *values in paired_values(labelled, predicted):
                panels.setdefault(quantity, {}).setdefault(name, []).append(np.array(values))
    with new_figure(path, (4.0 * len(panels), 4.0)) as figure:
        for number, quantity in enumerate((name for name in _UNITS if name in panels), 1):
            unit = _UNITS[quantity]
            axes = figure.add_subplot(1, len(panels), number)
            axes.set(xlabel=f"labelled {quantity} ({unit})", ylabel=f"predicted {quantity} ({unit})")
            for name, parts in panels[quantity].items():
                labels, ours = np.hstack(parts)
                label = f"{name}: RMSE {np.sqrt(np.mean((ours - labels) ** 2)):.3g} {unit}"
                shown = slice(None, None, len(labels) // _MOST_POINTS + 1)
                axes.plot(labels[shown], ours[shown], ".", color=_COLOURS[name], markersize=4, label=label)
            axes.axline((labels[0], labels[0]), slope=1, color="k", linewidth=0.6)
            axes.locator_params(nbins=5)
            axes.legend(loc="upper left", frameon=False, fontsize="small", handletextpad=0)
