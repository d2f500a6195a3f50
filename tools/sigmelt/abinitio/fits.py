"""The two potentials of a campaign, with cutoffs that follow the density."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from libsigio.labelled import Labelled

from .first_cells import volume_A3_per_atom
from .labels import write_frames
from .steps import Steps

# Over (V/N)^(1/3): about 45 neighbours for the network, whose layers see further, and 80 for the EAM.
_NETWORK_CUTOFF = 2.2
_EAM_CUTOFF = 2.7
# A few dozen frames support no larger network, and this one samples quickly.
_NETWORK = {"layers": 2, "features": 16, "l-max": 3, "epochs": 120}


def fit_network(steps: Steps, name: str, frames: Sequence[Labelled]) -> Path:
    """Return the file of a small NequIP trained on the frames."""
    steps.announce(f"{name}.nequip.zip", f"training a network on {len(frames)} frames")
    return _fit(steps, f"{name}.nequip.zip", frames, _NETWORK_CUTOFF, _NETWORK)


def fit_eam(steps: Steps, name: str, frames: Sequence[Labelled]) -> Path:
    """Return the file of an EAM table fitted to the frames."""
    return _fit(steps, f"{name}.eam.fs", frames, _EAM_CUTOFF, {"model": "eam"})


def _fit(
    steps: Steps, name: str, frames: Sequence[Labelled], cutoff: float, model: Mapping[str, object]
) -> Path:
    if (steps.folder / name).exists():
        return steps.folder / name
    spacing_A = float(np.median([volume_A3_per_atom(frame) for frame in frames])) ** (1 / 3)
    # New frames test each fit, so none is held out.
    options = {"cutoff": round(min(cutoff * spacing_A, 12), 1), "split": "100/0/0", "seed": steps.state.seed}
    return steps.run(
        "mlip-train", name, [write_frames(steps.folder / f"{name}.extxyz", frames)], options | dict(model)
    )
