"""The error budget as a picture: where each shift takes the melting point."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from libsigio.figures import new_figure
from libsigio.formats.melting_point import Point


def plot_budget(path: Path, point: Point, others: Sequence[Point]) -> None:
    """Draw the melting point after each line of its budget, and below that any `others`."""
    lines = point.error_budget or []
    others = [other for other in others if other.tm_K]
    tm_K = point.tm_K or 0
    error_K = point.tm_error_K or 0
    reached_K = np.cumsum([line.shift_K for line in lines])
    names = [lines[0].name, *(f"{line.name}, {line.shift_K:+.0f} K" for line in lines[1:]), "result"]
    names += [f"{other.source}, {other.pressure_GPa:g} GPa" for other in others]
    with new_figure(path, (8, 1.4 + 0.32 * len(names))) as figure:
        axes = figure.add_subplot(xlabel="melting point (K)")
        axes.axvspan(tm_K - error_K, tm_K + error_K, color="tab:red", alpha=0.1, linewidth=0)
        errors_K = [line.error_K for line in lines]
        axes.errorbar(
            reached_K, range(len(lines)), xerr=errors_K, fmt="o:", label="after each step, with its error"
        )
        axes.errorbar(tm_K, len(lines), xerr=error_K, fmt="s", color="tab:red", label="with the total error")
        if others:
            values_K, errors_K = ([getattr(o, name) or 0 for o in others] for name in ("tm_K", "tm_error_K"))
            rows = range(len(lines) + 1, len(names))
            axes.errorbar(values_K, rows, xerr=errors_K, fmt="D", color="0.4", label="for comparison")
        axes.set_yticks(range(len(names)), names)
        axes.invert_yaxis()
        subject = f"{point.lattice} {point.element} at {point.requested_pressure_GPa:g} GPa"
        axes.set_title(f"{subject}: {tm_K:.0f} ± {error_K:.0f} K")
        figure.legend(loc="outside lower center", ncols=3, frameon=False)
