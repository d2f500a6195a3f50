"""The distribution of each error over the structures, beside the baseline's."""

from pathlib import Path

from libsigio.figures import new_figure

from .audit import Audit
from .scoring import LABELS


def plot_audit(found: Audit, path: Path) -> None:
    """Draw the cumulative distribution of each error, and save it as `path`."""
    with new_figure(path, (8, 6)) as figure:
        for axes, (name, label) in zip(figure.subplots(2, 2, sharey=True).flat, LABELS.items(), strict=True):
            for side, legend in (("predicted", "predicted"), ("baseline", found.baseline_kind)):
                values = [getattr(getattr(one, side), name) for one in found.structures]
                if known := [value for value in values if value is not None]:
                    axes.ecdf(known, label=legend)
                    axes.legend(fontsize="small", loc="lower right")
            axes.set(xlabel=label, xlim=(0, None))
        figure.supylabel("share of structures")
        figure.suptitle(f"{found.causal} of {found.audited} are causal")
