"""The residual and the energy of runs, solve by solve."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from libsigio.figures import new_figure
from libsigio.formats.verdict import Verdict


def plot_runs(verdicts: Sequence[Verdict], path: Path) -> None:
    """Write an image of each run's residual and energy against the solve."""
    with new_figure(path, (7, 6)) as figure:
        _draw(figure, verdicts)


def _draw(figure: Figure, verdicts: Sequence[Verdict]) -> None:
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[3, 2])
    for verdict in verdicts:
        residuals, energies_eV = (
            np.array(values, float) for values in (verdict.residuals, verdict.energies_eV)
        )
        note = f"from solve {verdict.sustained_from}" if verdict.converged else "not converged"
        label = f" {verdict.source}: {note}".replace("$", r"\$")
        top.plot(verdict.solve_numbers, residuals, "o-", markersize=4, label=label)
        bottom.plot(verdict.solve_numbers, energies_eV - energies_eV[-1:], "o-", markersize=4)
    top.axhline(verdicts[0].tolerance, color="grey", linestyle="--", linewidth=1)
    top.set(ylabel=r"$|n_\mathrm{imp} - n_\mathrm{lat}|$, worst site", ylim=(0, None))
    bottom.set(xlabel="impurity solve", ylabel="energy − last (eV per cell)")
    bottom.xaxis.set_major_locator(MaxNLocator(integer=True))
    if len(verdicts) <= 12:
        top.legend(fontsize="small")
