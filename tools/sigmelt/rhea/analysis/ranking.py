"""How well a model ranks the decorations of each composition (`lattice-score/1`)."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from libsigio.errors import InputError
from libsigio.formats.lattice_labels import Label, LabelKind
from libsigio.units import Floats

from .collection import group_means, merged_by_decoration, numbered
from .diagnostics import ONE_DECORATION, Table, agreement, noise

MIN_DECORATIONS = 3


class Ranking(Struct, kw_only=True):
    format: Literal["lattice-score/1"] = "lattice-score/1"
    model: str
    label_kind: LabelKind = "lattice"
    n_compositions: int
    n_decorations: int
    mae_meV_per_atom: float
    rho_pooled: float | None
    rho_per_composition: float | None
    spread_labels_meV_per_atom: float
    spread_model_meV_per_atom: float
    noise_floor_meV_per_atom: float | None
    noise_floor_basis: str
    stated_uncertainty_meV_per_atom: float | None
    history: list[dict[str, Any]] = []


def rank_correlation(first: Floats, second: Floats) -> float | None:
    """Spearman's coefficient. Values within 1e-6 tie, and a side that is all ties has no ranking."""
    ranks = []
    for values in (first, second):
        _, which, counts = np.unique(values.round(6), return_inverse=True, return_counts=True)
        if len(counts) < 2:
            return None
        ranks.append((np.cumsum(counts) - counts / 2)[which])
    return float(np.ravel(np.corrcoef(ranks))[1])


def score_ranking(labels: Sequence[Label], predicted_eV_per_atom: Floats, model: str) -> Ranking:
    """Return the errors and rank correlations of predictions, shape (n_labels,), within compositions.

    A decoration counts once, with its mean label. Both sides lose each composition's mean.
    """
    first, truth_eV = merged_by_decoration(labels, "chosen_eV_per_atom")
    guess_eV = group_means(predicted_eV_per_atom, numbered(label.decoration for label in labels))[first]
    groups = numbered(labels[position].fractions for position in first)
    used = np.bincount(groups)[groups] >= MIN_DECORATIONS
    if not used.any():
        cause = f"no composition has {MIN_DECORATIONS} decorations with both a label and a prediction"
        raise InputError(model, cause, "Score on labels with several orderings of one composition")
    groups = numbered(groups[used])
    truth, guess = (1000 * (eV[used] - group_means(eV[used], groups)) for eV in (truth_eV, guess_eV))
    members = np.split(np.argsort(groups), np.cumsum(np.bincount(groups))[:-1])
    # A model that cannot tell a composition's decorations apart has ranked them no better than chance.
    each = [rank_correlation(truth[m], guess[m]) or 0 for m in members if np.ptp(truth[m]) > 1e-6]
    table = Table.of(labels)
    everything = np.ones(len(labels), bool)
    # Random decorations also differ in true energy, so their spread only bounds the noise.
    floor = agreement(table, everything)
    basis = ONE_DECORATION
    if floor.value is None:
        floor, basis = noise(table, everything)
        basis = basis if floor.value is None else f"at most: {basis}"
    stated_meV = float(np.sqrt(np.mean(table.uncertainty_meV**2)))
    return Ranking(
        model=model,
        label_kind=labels[0].label_kind or "lattice",
        n_compositions=len(members),
        n_decorations=len(groups),
        mae_meV_per_atom=float(np.abs(guess - truth).mean()),
        rho_pooled=rank_correlation(truth, guess),
        rho_per_composition=float(np.mean(each)) if each else None,
        spread_labels_meV_per_atom=float(np.abs(truth).mean()),
        spread_model_meV_per_atom=float(np.abs(guess).mean()),
        noise_floor_meV_per_atom=floor.value,
        noise_floor_basis=basis,
        stated_uncertainty_meV_per_atom=None if np.isnan(stated_meV) else stated_meV,
    )


def summary_lines(found: Ranking) -> list[str]:
    """Return the score as lines for a person to read."""

    def shown(value: float | None, digits: int = 1) -> str:
        return "unassessable" if value is None else f"{value:.{digits}f}"

    lines = [
        f"{found.n_decorations} decorations of {found.n_compositions} compositions, in meV/atom",
        f"MAE within composition  {found.mae_meV_per_atom:.1f}",
        f"noise floor             {shown(found.noise_floor_meV_per_atom)} ({found.noise_floor_basis})",
        f"stated uncertainty      {shown(found.stated_uncertainty_meV_per_atom)}",
        f"rank correlation        {shown(found.rho_pooled, 3)} pooled,"
        f" {shown(found.rho_per_composition, 3)} per composition",
        f"mean |dE|               {found.spread_model_meV_per_atom:.1f},"
        f" and the labels' {found.spread_labels_meV_per_atom:.1f}",
    ]
    # Noise alone gives a mean absolute error of 0.8 standard deviations.
    is_noise = found.mae_meV_per_atom <= 0.8 * (found.noise_floor_meV_per_atom or 0)
    if is_noise and found.noise_floor_basis == ONE_DECORATION:
        lines.append(
            "the error is at the noise floor: these labels cannot tell this model from a perfect one"
        )
    return lines
