"""The gate's diagnostics, as text and as a picture."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .collection import group_means
from .diagnostics import WIDEST_CUT_A, Mask, Table, agreement, noise, random_noise, spread, volume_dependence

STRAIN_CUTS_A = (0.02, 0.05, 0.10, 0.20, np.inf)
CORRECTION_CUTS_MEV = (100, 200, 400, 800, np.inf)


def report_lines(table: Table, kept: Mask) -> Iterator[str]:
    """Yield the lines of the gate's report, on all the labels and on the `kept` ones."""
    everything = np.ones(len(kept), bool)
    yield f"ordered cells kept: {_ordered_share(table, kept)}. Energies below are in meV/atom."
    yield "volume dependence, over 0.1 Å within one decoration or among large random ones"
    for name, chosen in (("all", everything), ("kept", kept)):
        before, after = volume_dependence(table, chosen)
        yield f"  {name:>6}: before {before}, after {after}; compositions: {after.compositions}"
    yield "spread within a composition; if it grows with the correction, it is error"
    yield f"  {'correction ≤':>12} {'frames':>7} {'mean |dE|':>20}"
    for cut in CORRECTION_CUTS_MEV:
        chosen = table.correction_meV <= cut
        yield f"  {_cut(cut):>12} {chosen.sum():7} {spread(table, chosen)!s:>20}"
    yield "noise (sd) among large random decorations of a composition, and among frames of one decoration"
    yield (
        f"  {'strain ≤ Å':>12} {'frames':>7}   ordered kept  compositions"
        + f"{'random':>21}{'one decoration':>21}"
    )
    for name, chosen in [*((_cut(cut), table.strain_A <= cut) for cut in STRAIN_CUTS_A), ("kept", kept)]:
        found = random_noise(table, chosen)
        yield (
            f"  {name:>12} {chosen.sum():7} {_ordered_share(table, chosen):>14} {found.compositions:13}"
            f" {found!s:>20} {agreement(table, chosen)!s:>20}"
        )
    if (same := agreement(table, kept)).found is not None:
        yield f"agreement: {same.frames} kept frames share their decoration, within {same.found:.2f} (sd)"
    if len(stated := table.uncertainty_meV[kept & np.isfinite(table.uncertainty_meV)]):
        yield f"stated uncertainty of the kept: {np.sqrt(np.mean(stated**2)):.2f} (RMS)"
    yield "noise of the kept: {} ({})".format(*noise(table, kept))


def _cut(limit: float) -> str:
    return "all" if np.isinf(limit) else f"{limit:g}"


def _ordered_share(table: Table, chosen: Mask) -> str:
    count = (table.ordered & chosen).sum()
    total = table.ordered.sum()
    return f"{count} ({count / total:.0%})" if total else "none in set"


def plot_gate(table: Table, kept: Mask, limit_meV: float, path: Path) -> None:
    """Draw the correction against strain, the spread against the correction, and the noise by cut."""
    from libsigio.figures import new_figure

    cuts_A = np.arange(1, 100 * min(float(table.strain_A.max(initial=0)), WIDEST_CUT_A) + 1.5) / 100
    with new_figure(path, (12, 3.8)) as figure:
        size, scatter, sweep = figure.subplots(1, 3)
        offsets_meV = table.label_meV - group_means(table.label_meV, table.composition)
        for chosen, colour, name in ((kept, "C0", "kept"), (~kept, "0.65", "cut")):
            size.plot(table.strain_A[chosen], table.correction_meV[chosen], ".", ms=3, c=colour, label=name)
        for chosen, name in ((table.ordered, "ordered"), (~table.ordered, "random or pure")):
            scatter.plot(table.correction_meV[chosen], offsets_meV[chosen], ".", ms=3, label=name)
        for estimate, name in ((random_noise, "random decorations"), (agreement, "frames of one decoration")):
            values = [estimate(table, table.strain_A <= cut_A).value for cut_A in cuts_A]
            sweep.plot(
                cuts_A, np.array(values, float), ".-", label=name if any(values) else f"{name}: unassessable"
            )
        sweep.axhline(limit_meV, c="k", ls=":", label=f"limit, {limit_meV:g} meV/atom")
        size.set(xlabel="|strain| (Å)", ylabel="|correction| (meV/atom)")
        scatter.set(xlabel="|correction| (meV/atom)", ylabel="label − composition's mean (meV/atom)")
        sweep.set(
            xlabel="strain cut (Å)", ylabel="noise, sd (meV/atom)", xlim=(0, cuts_A[-1]), ylim=(0, None)
        )
        for axes in (size, scatter, sweep):
            axes.legend(fontsize="small")
