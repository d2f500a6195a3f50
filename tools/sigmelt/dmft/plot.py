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
        residuals = np.array(verdict.residuals, float)
        energies_eV = np.array(verdict.energies_eV, float)
        note = "converged" if verdict.converged else "not converged"
        label = f" {verdict.source}: {note}".replace("$", r"\$")
        (line,) = top.plot(verdict.solve_numbers, residuals, "o-", markersize=4, label=label)
        zero_eV = verdict.fixed_point_eV or energies_eV[-1:]
        bottom.plot(verdict.solve_numbers, energies_eV - zero_eV, "o-", markersize=4)
        if verdict.fixed_point_error_eV:
            bottom.errorbar(
                verdict.solves + 0.5, 0, verdict.fixed_point_error_eV, color=line.get_color(), capsize=3
            )
    top.axhline(verdicts[0].tolerance, color="grey", linestyle="--", linewidth=1)
    top.set(ylabel=r"$|n_\mathrm{imp} - n_\mathrm{lat}|$, worst site", ylim=(0, None))
    bottom.set(xlabel="impurity solve", ylabel="energy − fixed point (eV per cell)")
    bottom.xaxis.set_major_locator(MaxNLocator(integer=True))
    if len(verdicts) <= 12:
        top.legend(fontsize="small")
