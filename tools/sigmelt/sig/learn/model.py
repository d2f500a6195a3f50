"""What a trained model holds (`sigma-model/1`)."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from libsigio.formats.sigma import Block, OrbitalFrame, TrainingMean
from libsigio.state import State
from libsigio.storage.bundle import read_bundle, write_bundle
from libsigio.units import Floats

from ..geometry.alignment import Site
from ..holdout import Holdout
from .base import Base
from .descriptors.coverage import Coverage

MODEL_FORMAT = "sigma-model/1"


@dataclass(frozen=True)
class Shell:
    """An element's orbitals. Where they are part of a shell they turn with the site, which `site` shows."""

    block: Block
    site: Site | None = None


@dataclass(frozen=True)
class Scope:
    """What a model was trained on, and so what it answers for."""

    state: State
    orbital_frame: OrbitalFrame
    systems: list[list[str]]  # the sets of elements that occurred together
    shells: dict[str, Shell]
    n_legendre: int
    counted: bool  # whether the labels have a double counting

    @property
    def elements(self) -> list[str]:
        return sorted({element for system in self.systems for element in system})

    @property
    def momenta(self) -> dict[str, int]:
        return {element: shell.block.angular_momentum or 0 for element, shell in self.shells.items()}


@dataclass(frozen=True)
class Correction:
    """The network's parameters, and what turns its outputs into eV. A zero there switches an output off."""

    parameters: dict[str, Floats]
    outputs: dict[str, dict[str, Floats]]  # by element and quantity, (n_channels, n_outputs)
    mu_eV: float
    volume: tuple[float, float]  # the centre and half-width of ln V


@dataclass(frozen=True)
class Fitted:
    """All that gives a self-energy."""

    scope: Scope
    base: Base
    correction: Correction | None = None


@dataclass(frozen=True)
class Calibration:
    """What validation found."""

    scales: dict[str, float] = field(default_factory=dict)  # from a fit's deviation to the 68% error
    switch_distance: float = 0.0  # a donor nearer than this, in fingerprint, did better than the model
    scores: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Model:
    fitted: Fitted
    calibration: Calibration
    coverage: Coverage
    training_mean: TrainingMean
    holdout: Holdout | None = None
    history: list[dict[str, Any]] = field(default_factory=list)


def write_model(path: str | Path, model: Model) -> None:
    write_bundle(path, MODEL_FORMAT, model)


def read_model(
    path: str | Path, remedy: str = "Give the file that sig-train wrote, or upgrade sigmelt"
) -> Model:
    return read_bundle(path, MODEL_FORMAT, Model, remedy)
