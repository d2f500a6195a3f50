"""From melting points to the records and the plot of their curve (`melting-curve/1`)."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import Struct
from scipy.special import chdtrc

from libsigio.errors import InputError
from libsigio.melting import Point
from libsigio.units import Floats

from .simon import Curve, fit_curve, fit_kechin

# Measured pressures that are closer than this are one state.
_SAME_GPA = 0.05
_LARGEST_ERROR = 0.2
# Of the temperature, for points that state none: that of a small coexistence run.
_USUAL_ERROR = 0.005
# Error bars of this many standard errors must not overlap.
_CLEAR_ERRORS = 2


class CurvePoint(Struct, kw_only=True):
    format: Literal["melting-curve/1"] = "melting-curve/1"
    pressure_GPa: float
    tm_K: float | None = None
    tm_error_K: float | None = None
    withheld_reason: str | None = None
    extrapolated: bool
    n_points: int
    pressure_range_GPa: list[float]
    parameters_fixed: bool = False
    p0_GPa: float | None = None
    t0_K: float | None = None
    t0_error_K: float | None = None
    a_GPa: float | None = None
    a_error_GPa: float | None = None
    c: float | None = None
    c_error: float | None = None
    kechin: dict[str, float] | None = None
    chi_squared: float | None = None
    freedoms: int | None = None
    warnings: list[str] = []
    history: list[dict[str, Any]] = []


class Data(NamedTuple):
    pressures_GPa: Floats
    tm_K: Floats
    errors_K: Floats | None


def check_one_curve(points: Sequence[Point]) -> None:
    for field in ("element", "lattice", "structure_hash", "potential_identity"):
        stating = [point for point in points if getattr(point, field) is not None]
        if odd := next((p for p in stating if getattr(p, field) != getattr(stating[0], field)), None):
            cause = f"its {field} is not that of {stating[0].source}"
            raise InputError(odd.source or "a point", cause, "Fit each curve on its own, or pass --pool")


def data_of(points: Sequence[Point]) -> Data:
    """A run counts once, however often it was given or taken further: the surest of its records stays."""
    runs: dict[tuple[object, ...], Point] = {}
    for point in sorted(points, key=lambda point: -(point.tm_error_K or 0)):
        settings = point.requested_pressure_GPa, point.n_atoms, point.seed
        if None in settings:
            # A point that was typed by hand does not say which run it is.
            runs[point.pressure_GPa, point.tm_K] = point
        else:
            runs[*settings, point.potential_identity, point.ensemble, point.lattice, point.timestep_fs] = (
                point
            )
    bare = [point for point in runs.values() if not point.tm_error_K]
    if 0 < len(bare) < len(runs):
        raise InputError(
            bare[0].source or "a point", "it has no tm_error_K, and others do", "Give one to all"
        )
    rows = np.array(sorted((p.pressure_GPa, p.tm_K, p.tm_error_K or 0) for p in runs.values()), float)
    return Data(rows[:, 0], rows[:, 1], None if bare else rows[:, 2])


def curve_of(data: Data, p0_GPa: float | None) -> Curve | None:
    """Return Simon and Glatzel's curve, or Kechin's for a maximum. None for under three pressures."""
    if (n_pressures := 1 + np.sum(np.diff(data.pressures_GPa) > _SAME_GPA)) < 3:
        return None
    centre_GPa = data.pressures_GPa[(len(data.tm_K) - 1) // 2]
    simon = fit_curve(*data, float(centre_GPa if p0_GPa is None else p0_GPa))
    if n_pressures < 4 or not _has_maximum(data):
        return simon
    return fit_kechin(*data, simon.p0_GPa)


def _has_maximum(data: Data) -> bool:
    """Tell whether some point stands clearly above one on either side."""
    errors_K = _USUAL_ERROR * data.tm_K if data.errors_K is None else data.errors_K
    lowest_K, highest_K = data.tm_K - _CLEAR_ERRORS * errors_K, data.tm_K + _CLEAR_ERRORS * errors_K
    before_K, after_K = np.minimum.accumulate(highest_K), np.minimum.accumulate(highest_K[::-1])[::-1]
    return bool((lowest_K > np.maximum(before_K, after_K)).any())


def record_at(pressure_GPa: float, data: Data, curve: Curve | None) -> CurvePoint:
    low, high = map(float, data.pressures_GPa[[0, -1]])
    outside = not low - _SAME_GPA <= pressure_GPa <= high + _SAME_GPA
    record = CurvePoint(
        pressure_GPa=pressure_GPa,
        extrapolated=outside,
        n_points=len(data.tm_K),
        pressure_range_GPa=[low, high],
    )
    if curve is None:
        record.withheld_reason = (
            "the points cannot fix the curve's three parameters; it needs three pressures"
        )
        return record
    if not curve.is_kechin and _has_maximum(data):
        record.withheld_reason = "the points have a maximum, and Kechin's curve for that needs four pressures"
        return record
    values, errors = curve.constants()
    record.p0_GPa, record.parameters_fixed, record.freedoms = curve.p0_GPa, curve.is_fixed, curve.freedoms
    if curve.is_kechin:
        record.kechin = dict(zip(("t0_K", "a_GPa", "c", "d_per_GPa"), values.tolist(), strict=True))
    else:
        record.t0_K, record.a_GPa, record.c = values.tolist()
        if errors is not None:
            record.t0_error_K, record.a_error_GPa, record.c_error = errors.tolist()
    record.chi_squared = None if data.errors_K is None else round(curve.chi_squared, 3)
    record.warnings = list(_warnings(record, curve))
    tm_K, errors_K = (
        curve.temperatures_K(np.array([pressure_GPa]))[0],
        curve.errors_K(np.array([pressure_GPa])),
    )
    if not tm_K > 0 or (outside if errors_K is None else errors_K[0] > _LARGEST_ERROR * tm_K):
        record.withheld_reason = f"extrapolating from {low:g} to {high:g} GPa leaves the temperature open"
        if not outside:
            record.withheld_reason = "the points leave the temperature open"
    else:
        record.tm_K = round(float(tm_K), 2)
        record.tm_error_K = None if errors_K is None else round(float(errors_K[0]), 2)
    return record


def _warnings(record: CurvePoint, curve: Curve) -> Iterator[str]:
    if record.extrapolated:
        yield "extrapolating: the points span {:g} to {:g} GPa".format(*record.pressure_range_GPa)
    if curve.covariance is None:
        yield "so few points without errors give no error"
    if not record.parameters_fixed:
        yield "the points cannot fix the parameters a and c, so do not quote those; a wider range would"
    if record.chi_squared and curve.freedoms and chdtrc(curve.freedoms, record.chi_squared) < 0.01:
        yield "the points scatter about the curve by more than their errors, which were widened to match"


def plot_curve(path: Path, data: Data, curve: Curve | None, records: Sequence[CurvePoint]) -> None:
    from libsigio.figures import new_figure

    given = [record for record in records if record.tm_K]
    with new_figure(path, (6, 4.5)) as figure:
        axes = figure.subplots()
        axes.errorbar(*data, fmt="o", color="black", label="coexistence")
        if curve:
            ends_GPa = [*data.pressures_GPa, *(record.pressure_GPa for record in given)]
            pressures_GPa = np.linspace(min(ends_GPa), max(ends_GPa), 200)
            tm_K, errors_K = curve.temperatures_K(pressures_GPa), curve.errors_K(pressures_GPa)
            axes.plot(pressures_GPa, tm_K, label="Kechin" if curve.is_kechin else "Simon–Glatzel")
            if errors_K is not None:
                axes.fill_between(pressures_GPa, tm_K - errors_K, tm_K + errors_K, alpha=0.2, lw=0)
        for record in given:
            label = (
                f"{record.tm_K:.0f} K at {record.pressure_GPa:g} GPa" + ", extrapolated" * record.extrapolated
            )
            axes.plot(record.pressure_GPa, record.tm_K or 0, "*", ms=12, label=label)
        axes.set(xlabel="pressure (GPa)", ylabel="melting temperature (K)")
        axes.legend()
