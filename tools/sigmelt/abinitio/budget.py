"""The lines of a melting point's error budget."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.stats import norm, t

from libsigio.errors import InputError
from libsigio.formats.melting_point import BudgetLine, Point
from libsigio.labelled import Labelled
from libsigio.reading.label_sources import check_one_source
from libsigio.units import BOLTZMANN_EV_PER_K
from sigmelt.md.cells import PHASES
from sigmelt.numerics.series import group_means, pooled_variance


def line(name: str, shift_K: float, error_K: float, statistical: bool) -> BudgetLine:
    """Return a line of the budget, rounded as a record keeps it."""
    return BudgetLine(name, round(shift_K, 2) + 0.0, round(error_K, 2), statistical)


def total_error_K(lines: Sequence[BudgetLine]) -> float:
    """Return the lines' errors, summed in quadrature."""
    return round(math.hypot(*(one.error_K for one in lines)), 2)


def coexistence_lines(point: Point) -> list[BudgetLine]:
    """Return the student's melting point, and the error of its cell if that is small."""
    total_K = point.tm_error_K or 0
    statistical_K = point.tm_statistical_error_K or total_K
    lines = [line("coexistence", point.tm_K or 0, statistical_K, True)]
    if total_K > statistical_K:
        lines.append(line("coexistence cell", 0, math.sqrt(total_K**2 - statistical_K**2), False))
    return lines


def audit_lines(audit: Mapping[str, Any]) -> list[BudgetLine]:
    """Split the audit against the labels into its shift at their electronic temperature, and the rest."""
    shift_K = audit["electronic_shift_K"] or 0
    error_K = audit["electronic_shift_error_K"] or 0
    rest_K = math.sqrt(max(audit["delta_tm_error_K"] ** 2 - error_K**2, 0))
    lines = [line("network to labels", audit["delta_tm_K"] - shift_K, rest_K, True)]
    if audit["electronic_shift_K"] is not None:
        lines.append(line("electronic temperature", shift_K, error_K, True))
    return lines


def size_line(bulk: Mapping[str, Any], small: Mapping[str, Any]) -> BudgetLine:
    """Return the error of auditing in small cells, from the student's audits in those and in bulk ones.

    The labels' own effect of size is in proportion to how far they are from the network, which is less than
    the student is. So the student's is a bound on it, and no shift.
    """
    change_K = bulk["delta_tm_K"] - small["delta_tm_K"]
    return line("cell size", 0, math.hypot(change_K, small["delta_tm_error_K"]), False)


def check_line(
    name: str, checked: Sequence[Labelled], audited: Sequence[Labelled], entropy_kB: float
) -> BudgetLine:
    """Return the shift to another DFT setup, from frames that both it and the auditor labelled.

    To first order, ΔTm is the liquid's mean energy gap less the solid's, over the entropy of melting per
    atom.
    """
    check_one_source(checked)
    for key in ("energy_kind", "electronic_temperature_K"):
        if checked[0].key(key) != audited[0].key(key):
            cause = f"its {key} is {checked[0].key(key)}, and the audit's is {audited[0].key(key)}"
            raise InputError(checked[0].where, cause, "Give a check the auditor's smearing")
    twins = {frame.structure_hash: frame for frame in audited}
    gaps_eV = np.zeros(len(checked))
    phases = np.zeros(len(checked), np.int64)
    for n, frame in enumerate(checked):
        twin = twins.get(frame.structure_hash)
        if twin is None or twin.energy_eV is None or frame.energy_eV is None:
            raise InputError(
                frame.where, "it is no labelled frame of the audit", "Label the audit's own frames"
            )
        gaps_eV[n] = (frame.energy_eV - twin.energy_eV) / len(frame.numbers)
        phases[n] = PHASES.index(twin.key("phase"))
    if (counts := np.bincount(phases, minlength=2)).min() < 2:
        raise InputError(checked[0].source, "a phase has fewer than two frames", "Label two or more of each")
    solid_eV, liquid_eV = group_means(gaps_eV, phases)
    variance_eV2, freedoms = pooled_variance(gaps_eV, phases)
    # A few frames give only a rough variance. Student's t widens the error so that it still covers 68%.
    error_eV = t.ppf(norm.cdf(1), freedoms) * math.sqrt(variance_eV2 * (1 / counts).sum())
    per_eV_K = 1 / (entropy_kB * BOLTZMANN_EV_PER_K)
    return line(name, float(liquid_eV - solid_eV) * per_eV_K, float(error_eV) * per_eV_K, False)
