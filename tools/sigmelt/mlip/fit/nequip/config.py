"""The section of a nequip config that builds the model: a preset, the user's own, or a package's."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from omegaconf import DictConfig, OmegaConf

from libsigio.errors import InputError
from libsigio.labelled import Labelled
from libsigio.storage.files import read_text

from ..dataset import elements_of
from ..settings import (
    FAST_CUTOFF,
    FAST_FEATURES,
    FAST_LOW_L_MAX,
    FAST_MANY_ELEMENTS,
    FAST_SHAPE,
    PAPER_SHAPE,
    Preset,
    Training,
)
from .batches import Graph

PAPER_CUTOFF_A = 5.0
PAPER = {
    "_target_": "nequip.model.NequIPGNNModel",
    "model_dtype": "float32",
    "r_max": PAPER_CUTOFF_A,
    **PAPER_SHAPE,
    "num_bessels": 8,
    "polynomial_cutoff_p": 6,
    "avg_num_neighbors": "${training_data_stats:num_neighbors_mean}",
    "per_type_energy_scales": "${training_data_stats:forces_rms}",
    "per_type_energy_shifts": "${training_data_stats:per_type_energy_mean}",
}
_NEQUIP_NAMES = {"cutoff_A": "r_max", "layers": "num_layers", "features": "num_features"}
# In a whole config, the first of these that exists is the model.
_MODEL_PLACES = ("training_module.model", "model")
# The mean number of neighbours is taken over at most this many.
_SAMPLED_FRAMES = 200
MAX_CONFIG_BYTES = 1_000_000


@dataclass(frozen=True)
class Recipe:
    """The `model` section of a nequip config, and what else of that config is used."""

    model: dict[str, Any]
    epochs: int | None = None
    batch_size: int | None = None


def recipe_for(frames: Sequence[Labelled], settings: Training) -> Recipe:
    """Return the recipe that `settings` ask for, normalised by the statistics of the training `frames`."""
    if settings.start:
        return Recipe(
            {"_target_": "nequip.model.ModelFromPackage", "package_path": str(settings.start.resolve())}
        )
    if not settings.config:
        return _resolved(OmegaConf.create({"model": {}}), frames, settings)
    if settings.config.stat().st_size > MAX_CONFIG_BYTES:
        raise unusable_config(settings.config, ValueError(f"it has over {MAX_CONFIG_BYTES:,} bytes"))
    # YAML takes the no-break spaces of a web page for part of a key, which would then go unnoticed.
    text = read_text(settings.config).replace("\xa0", " ")
    try:
        config = OmegaConf.create(text)
        if not isinstance(config, DictConfig) or not config:
            raise ValueError("it holds no settings")
        return _resolved(config, frames, settings)
    except InputError:
        raise
    except Exception as error:  # YAML, OmegaConf and nequip's resolvers each have their own types
        raise unusable_config(settings.config, error) from None


def unusable_config(path: Path, error: Exception) -> InputError:
    """Return the error for a config file from which no model can be built."""
    cause = f"no model can be built from it ({type(error).__name__}: {' '.join(str(error).split())[:300]})"
    return InputError(path, cause, "Give a config that nequip-train accepts, or just its model section")


def _resolved(config: DictConfig, frames: Sequence[Labelled], settings: Training) -> Recipe:
    place = next((p for p in _MODEL_PLACES if OmegaConf.select(config, p) is not None), None)
    if place is None:
        config = OmegaConf.create({"model": config})
        place = "model"
    section = OmegaConf.select(config, place)
    chosen = {_NEQUIP_NAMES.get(k, k): v for k, v in asdict(settings.architecture).items() if v is not None}
    zbl = chosen.pop("zbl", None)
    # A section that names its builder is whole, as in nequip. Any other lists changes to the preset.
    if "_target_" not in section:
        section.setdefault("type_names", elements_of(frames))
        section.update(chosen)
        preset = PAPER | (_fast(frames, section) if settings.preset is Preset.fast else {})
        for key, value in {**preset, "seed": settings.seed}.items():
            section.setdefault(key, value)
        zbl = True if zbl is None and "pair_potential" not in section else zbl
    elif settings.preset:
        raise InputError("--preset", f"{settings.config} already describes a whole model", "Leave it out")
    if zbl is not None:
        repulsion = {
            "_target_": "nequip.nn.pair_potential.ZBL",
            "units": "metal",
            # The earliest fading that nequip allows: the network must cancel what is left in a bond.
            "polynomial_cutoff_p": 2,
            "chemical_species": section.type_names,
        }
        chosen["pair_potential"] = repulsion if zbl else None
    section.update(chosen)
    section.pop("compile_mode", None)

    def statistic(name: str) -> Any:
        return _statistics(frames, float(section.r_max), list(section.type_names))[name]

    OmegaConf.register_new_resolver("training_data_stats", statistic, replace=True)
    model: Any = OmegaConf.to_container(section, resolve=True)
    # nequip would take "false" for true.
    for key, usual in PAPER.items():
        if isinstance(model.get(key), str) and not isinstance(usual, str):
            raise ValueError(f"{key} is the text {model[key]!r}, where a value such as {usual} belongs")
    return Recipe(
        model, _count(config, "trainer.max_epochs"), _count(config, "data.train_dataloader.batch_size")
    )


def _fast(frames: Sequence[Labelled], changes: DictConfig) -> dict[str, Any]:
    """Return how the fast preset differs from the paper's model, for these frames and the user's changes."""
    spacing_A = float(np.median([frame.volume_A3 / len(frame.numbers) for frame in frames])) ** (1 / 3)
    shape = FAST_SHAPE | {"r_max": min(PAPER_CUTOFF_A, round(FAST_CUTOFF * spacing_A, 1))}
    is_larger = "num_features" in changes or changes.get("num_layers", 0) > shape["num_layers"]
    if is_larger or len(changes.type_names) >= FAST_MANY_ELEMENTS:
        shape["l_max"] = FAST_LOW_L_MAX
    if "num_features" in changes:
        return shape
    degrees = range(changes.get("l_max", shape["l_max"]) + 1)
    features = [FAST_FEATURES[min(degree, len(FAST_FEATURES) - 1)] for degree in degrees]
    # The elements share the first layer's channels. For four of them, more did not help.
    embedding = 8 if len(changes.type_names) <= 4 else 16
    return shape | {"num_features": features, "type_embed_num_features": embedding}


def _count(config: DictConfig, key: str) -> int | None:
    """Return a config's whole number, or None for our default. Lightning takes -1 for no limit."""
    value = float(OmegaConf.select(config, key) or 0)
    if not value.is_integer():
        raise ValueError(f"{key} is {value}, not a whole number")
    return int(value) if value > 0 else None


def _mean_squares(forces: np.ndarray) -> np.ndarray:
    return np.asarray(np.ma.masked_invalid(forces**2).mean(1).filled(np.nan))


def _statistics(frames: Sequence[Labelled], cutoff_A: float, elements: list[str]) -> dict[str, Any]:
    """Return what nequip's configs ask of the training set. An absent element gets the overall value."""
    sample = frames[:: len(frames) // _SAMPLED_FRAMES + 1]
    neighbours = [np.bincount(Graph.of(f, cutoff_A).ends[0], minlength=len(f.numbers)) for f in sample]
    with_forces = [(f, _mean_squares(f.forces_eV_per_A)) for f in frames if f.forces_eV_per_A is not None]
    energies_eV = [f.energy_eV / len(f.numbers) for f in frames if f.energy_eV is not None] or [0.0]

    def means(
        values: Sequence[tuple[Labelled, Any]], power: float, least: float
    ) -> tuple[float, dict[str, float]]:
        symbols = np.concatenate([f.symbols for f, _ in values])
        flat = np.concatenate([v for _, v in values])
        # An atom whose force is no label has NaN.
        symbols = symbols[~np.isnan(flat)]
        flat = flat[~np.isnan(flat)]
        chosen = [flat, *(flat[symbols == e] if e in symbols else flat for e in elements)]
        overall, *each = (max(float(part.mean()) ** power, least) for part in chosen)
        return overall, dict(zip(elements, each, strict=True))

    count, counts = means(list(zip(sample, neighbours, strict=True)), 1, 1.0)
    # Relaxed or ideal crystals have no forces to speak of, and a scale of zero could learn nothing.
    force, forces = means(with_forces, 0.5, 0.1) if with_forces else (1.0, dict.fromkeys(elements, 1.0))
    return {
        "num_neighbors_mean": count,
        "per_type_num_neighbors_mean": counts,
        "forces_rms": force,
        "per_type_forces_rms": forces,
        "per_atom_energy_mean": float(np.mean(energies_eV)),
        "per_type_energy_mean": dict.fromkeys(elements, float(np.mean(energies_eV))),
    }
