"""What the user chooses about a fit."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from libsigio.labelled import Labelled

# About what a good fit misses an exact energy by. A label with this standard error counts half.
FIT_ERROR_EV_PER_ATOM = 0.005

# Appendix D of the paper that the README credits, which does not state the parity. The names are nequip's.
PAPER_SHAPE = {
    "num_layers": 4,
    "l_max": 2,
    "parity": False,
    "num_features": 32,
    "radial_mlp_depth": 2,
    "radial_mlp_width": 64,
}


# Chosen on Mo, Ta and W, whose bonds need a high degree more than many channels. Without a hidden layer the
# radial functions are smooth, so that their tables stay in the processor's cache.
FAST_SHAPE = {"num_layers": 2, "l_max": 6, "parity": False, "radial_mlp_depth": 0, "num_bessels": 12}
# By degree. Their sum fills three vectors of AVX2.
FAST_FEATURES = (8, 4, 4, 2, 2, 2, 2)
# For more layers or channels, which make high degrees dear, and for this many elements. Their chemistry
# limits the fit: on Mo-Nb-Ti-Ta one more degree gained 2%.
FAST_LOW_L_MAX = 3
FAST_MANY_ELEMENTS = 3
# So small a network is still learning after the usual number.
FAST_EPOCHS = 120
# Over (V/N)^(1/3), which holds about 45 neighbours. The second layer sees further.
FAST_CUTOFF = 2.2


class Preset(StrEnum):
    paper = "paper"
    fast = "fast"


class Model(StrEnum):
    nequip = "nequip"
    eam = "eam"


@dataclass(frozen=True)
class Weights:
    """Factors on the usual weights of energies and stresses, relative to forces."""

    energy: float = 1.0
    stress: float = 1.0


@dataclass(frozen=True)
class Architecture:
    """The shape of a NequIP model. None keeps the value of the preset, or of the user's config."""

    cutoff_A: float | None = None
    layers: int | None = None
    features: int | None = None
    l_max: int | None = None
    parity: bool | None = None
    zbl: bool | None = None


@dataclass(frozen=True)
class Training:
    """How to train a NequIP model. None leaves the choice to the config, the data or the default."""

    architecture: Architecture = Architecture()
    config: Path | None = None
    start: Path | None = None
    epochs: int | None = None
    patience: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    weights: Weights = Weights()
    seed: int = 0
    device: str = "cpu"
    preset: Preset | None = None


def label_weight(frame: Labelled) -> float:
    """Return the factor on a frame's squared energy error: 1 for an exact label, and less for a noisy one.

    It is the inverse of the variance of fit and label together, relative to that of the fit alone.
    """
    error_eV_per_atom = (frame.energy_error_eV or 0) / len(frame.numbers)
    return 1 / (1 + (error_eV_per_atom / FIT_ERROR_EV_PER_ATOM) ** 2)
