"""How far a self-energy is from a reference, and whether it is causal."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from libsigio.archive import stack_padded
from libsigio.formats.sigma import MeanOrbital, Sigma, TrainingMean, coefficients_eV
from libsigio.legendre import evaluate, matsubara_eV, reconstruct, unpack_hermitian
from libsigio.units import Complexes, Floats

from .transfer.starts import project

# The band error is over so many of the lowest frequencies, and the grid error up to this one.
BAND = 10
GRID_EV = 300.0
LABELS = {
    "band_error": "band error",
    "grid_mae_eV": "grid MAE, eV",
    "sigma_inf_mae_eV": "Σ(∞) MAE, eV",
    "mu_error_eV": "μ error, eV",
}


@dataclass(frozen=True)
class Errors:
    """Over the reference's components. Null where either side lacks the quantity."""

    band_error: float | None = None  # relative RMS of the dynamic part, at the first ten frequencies
    band_eV: float | None = None  # the same, not relative
    grid_mae_eV: float | None = None  # of the dynamic part, up to 300 eV
    sigma_inf_mae_eV: float | None = None
    sigma_inf_eV: float | None = None  # RMS
    start_eV: float | None = None  # RMS of Σ less the double counting, at the first ten frequencies
    mu_error_eV: float | None = None


def _grid_eV(beta_per_eV: float) -> Floats:
    return matsubara_eV(beta_per_eV, int(np.clip(GRID_EV * beta_per_eV / (2 * np.pi), BAND, 20_000)))


def compare(found: Sigma, reference: Sigma) -> Errors:
    """Return the errors of `found`. Raises TransferError if it does not fit the reference's orbitals."""
    mu_eV = _gap(found.mu_eV, reference.mu_eV)
    if not (found.legendre_eV and reference.legendre_eV):
        return Errors(mu_error_eV=mu_eV)
    functions = project(found, reference, [], len(reference.legendre_eV))
    return _errors(functions.coefficients_eV, found.complete, functions.double_counting_eV, reference, mu_eV)


def compare_mean(mean: TrainingMean, reference: Sigma) -> Errors:
    """Score the mean of a training set as if it were a prediction."""
    mu_eV = _gap(mean.mu_eV, reference.mu_eV)
    names = _orbital_names(reference)
    if not (names and set(names.values()) <= mean.orbitals.keys()):
        return Errors(mu_error_eV=mu_eV)
    means = [mean.orbitals[name] for name in names.values()]
    rows = stack_padded([np.array([one.sigma_inf_eV or 0, *one.legendre_eV]) for one in means])
    table = np.zeros((len(coefficients_eV(reference)), rows.shape[1]))
    table[list(names)] = rows
    return _errors(table, all(one.sigma_inf_eV is not None for one in means), None, reference, mu_eV)


def _gap(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else abs(first - second)


def _errors(
    table: Floats, static: bool, counted_eV: Floats | None, reference: Sigma, mu_eV: float | None
) -> Errors:
    truth = coefficients_eV(reference)
    count = len(reference.legendre_eV or [])
    beta = reference.beta_per_eV or 1
    table = np.pad(table, ((0, len(truth) - len(table)), (0, 0)))

    def dynamic_eV(values: Floats) -> Complexes:
        functions = evaluate(values, beta, _grid_eV(beta)) - values[:, :1]
        return unpack_hermitian(functions, reference.blocks)[:count]

    def rms(values: Complexes | Floats) -> float:
        return float(np.sqrt(np.mean(abs(values) ** 2)))

    exact_eV = dynamic_eV(truth)
    gaps_eV = dynamic_eV(table) - exact_eV
    band_eV = rms(gaps_eV[:, :BAND])
    fields = {}
    if static and reference.complete:
        shifts_eV = (table - truth[:, :1])[:count, 0]
        fields = {"sigma_inf_mae_eV": float(abs(shifts_eV).mean()), "sigma_inf_eV": rms(shifts_eV)}
        if counted_eV is not None and reference.double_counting_eV:
            shifts_eV = shifts_eV - counted_eV[:count] + reference.double_counting_eV
        fields["start_eV"] = rms(gaps_eV[:, :BAND] + shifts_eV[:, None])
    relative = band_eV / size_eV if (size_eV := rms(exact_eV[:, :BAND])) > 1e-9 else None
    return Errors(relative, band_eV, float(abs(gaps_eV).mean()), mu_error_eV=mu_eV, **fields)


def largest_imaginary_eV(record: Sigma) -> float | None:
    """Return the largest eigenvalue of Im Σ up to 300 eV. Above zero, Σ is not causal."""
    if not (record.legendre_eV and record.beta_per_eV):
        return None
    values_eV = reconstruct(record, _grid_eV(record.beta_per_eV))
    table = np.vstack([np.zeros(values_eV.shape[1]), values_eV]).T
    matrices = [table[:, np.array(block.components)] for block in record.blocks] or [
        values_eV[..., None, None]
    ]
    return max(float(np.linalg.eigvalsh((m - m.conj().mT) / 2j).max()) for m in matrices)


def _orbital_names(record: Sigma) -> dict[int, str]:
    """Return the element and orbital of each diagonal component, by its row."""
    if not (record.blocks and record.legendre_eV):
        return {row: f"column {row + 1}" for row in range(len(record.legendre_eV or []))}
    return {
        block.components[k][k] - 1: " ".join(filter(None, [block.element, name, block.spin]))
        for block in record.blocks
        for k, name in enumerate(block.orbitals)
        if block.components[k][k]
    }


def mean_of(records: Iterable[Sigma]) -> TrainingMean:
    """Return the mean μ, and the mean diagonal of Σ by element and orbital."""
    series = defaultdict(list)
    statics = defaultdict[str, list[float]](list)
    mu_eV = []
    for record in records:
        mu_eV += [] if record.mu_eV is None else [record.mu_eV]
        for row, name in _orbital_names(record).items():
            series[name].append(np.array((record.legendre_eV or [])[row]))
            statics[name] += record.sigma_inf_eV[row : row + 1] if record.sigma_inf_eV else []
    means = {name: stack_padded(rows).mean(axis=0).round(5).tolist() for name, rows in series.items()}
    return TrainingMean(
        _mean(mu_eV), {name: MeanOrbital(_mean(statics[name]), means[name]) for name in means}
    )


def _mean(values: Sequence[float]) -> float | None:
    return sum(values) / len(values) if values else None


def summarise_errors(errors: Sequence[Errors]) -> dict[str, Mapping[str, float] | None]:
    """Return the count, median, 90th percentile and worst of each metric; null where there is none."""
    summary: dict[str, Mapping[str, float] | None] = {}
    for name in LABELS:
        values = [value for one in errors if (value := getattr(one, name)) is not None]
        marks = zip(
            ("median", "p90", "worst"), np.quantile(values or [0], [0.5, 0.9, 1]).tolist(), strict=True
        )
        summary[name] = {"count": len(values), **dict(marks)} if values else None
    return summary


def error_table(scores: Mapping[str, Mapping[str, Mapping[str, float] | None]]) -> list[str]:
    """Return lines for people: the medians of each named summary, side by side."""
    lines = [f"{'median':18}" + "".join(f"{name:>15}" for name in scores)]
    for (name, label), style in zip(LABELS.items(), (".2%", ".4f", ".3f", ".3f"), strict=True):
        cells = [format(found["median"], style) if (found := own[name]) else "-" for own in scores.values()]
        lines.append(f"{label:18}" + "".join(f"{cell:>15}" for cell in cells))
    return lines
