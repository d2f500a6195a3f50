"""A plot of the diagonal of Σ on the Matsubara axis, with one row of panels per record."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from libsigio.figures import new_figure
from libsigio.formats.sigma import Sigma
from libsigio.legendre import matsubara_eV, reconstruct
from libsigio.state import temperature_K

from .quasiparticles import diagonal_components, orbital_label

# The Hubbard bands of a d shell lie within this, and Σ is all tail beyond it.
_REACH_EV = 20.0
_FEWEST_FREQUENCIES = 10
# More names than colours would not tell the curves apart.
_LONGEST_LEGEND = 10


def plot_sigmas(records: Sequence[Sigma], path: Path, count: int | None = None) -> None:
    """Draw Im Σ and Re Σ − Σ(∞) in eV, at the first `count` frequencies or else up to 20 eV."""
    with new_figure(path, (9, 3.2 * len(records))) as figure:
        for record, (left, right) in zip(
            records, figure.subplots(len(records), 2, squeeze=False), strict=True
        ):
            beta_per_eV = record.beta_per_eV or 1
            reach = max(round(_REACH_EV * beta_per_eV / (2 * np.pi)), _FEWEST_FREQUENCIES)
            omega_eV = matsubara_eV(beta_per_eV, count or reach)
            sigma_eV = reconstruct(record, omega_eV)
            labels = dict[int, str]()
            for entry in diagonal_components(record):
                labels.setdefault(entry.component - 1, orbital_label(entry))
            for row, label in labels.items():
                static_eV = record.sigma_inf_eV[row] if record.sigma_inf_eV else 0
                left.plot(omega_eV, sigma_eV[row].imag, ".-", markersize=4, linewidth=0.8)
                right.plot(
                    omega_eV, sigma_eV[row].real - static_eV, ".-", markersize=4, linewidth=0.8, label=label
                )
            for axes, name in ((left, "Im Σ(iω)"), (right, "Re Σ(iω) − Σ(∞)")):
                axes.axhline(0, color="grey", linewidth=0.5)
                axes.set(xlabel="Matsubara frequency ω, eV", ylabel=f"{name}, eV", xlim=(0, None))
            title = f"{record.id}, {temperature_K(beta_per_eV):.0f} K"
            left.set_title(title, loc="left", parse_math=False)
            if len(labels) <= _LONGEST_LEGEND:
                for text in right.legend(fontsize="small").get_texts():
                    text.set_parse_math(False)
