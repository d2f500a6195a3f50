"""From split frames to a package: set up, resume, train until done or told to stop, and write."""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
import torch

from libsigio.cli import provenance
from libsigio.labelled import Labelled
from sigmelt.numerics.jit import thread_count
from sigmelt.potentials.devices import chosen_device
from sigmelt.potentials.loading import potential_identity
from sigmelt.potentials.nequip.stock import nequip_state, read_model
from sigmelt.potentials.training_range import note_after_fit
from sigmelt.potentials.undetermined import undetermined_note

from ..baseline import check_better_than_trivial
from ..dataset import no_neighbours
from ..settings import FAST_EPOCHS, Preset, Training
from ..split import Split
from . import checkpoint
from .batches import Graph
from .config import Recipe, recipe_for, unusable_config
from .loop import Plan, Score, Trainer
from .model import Network, build_model, with_shift_per_element
from .package import write_package

EPOCHS = 60
PATIENCE = 30
LEARNING_RATE = 0.03
FINE_TUNING_RATE = 0.003
ATOMS_PER_BATCH = 100
# Each thread makes the gradients one step older, and the optimiser's own work is a quarter of a step.
MOST_THREADS = 4
_SECONDS_BETWEEN_CHECKPOINTS = 60
_SECONDS_BETWEEN_LINES = 10
_LONGEST_SILENCE_S = 600
_FRAMES_FOR_FIRST_SHIFTS = 200


def train_package(
    output: Path,
    path: Path,
    split: Split,
    settings: Training,
    stop: Event,
    say: Callable[[str], None],
    undetermined: Sequence[str] = (),
) -> list[list[Labelled]] | None:
    """Train, write the package, and return the frames of each set with the model's labels.

    If `stop` is set first, return None: the checkpoint at `path` then lets the same call resume. A fit that
    is no better than the trivial model raises NoBetterThanTrivial, and no package is written.
    """
    with nequip_state(), ExitStack() as stack:
        recipe = recipe_for(split.training, settings)
        network, section = _network(recipe, settings)
        graphs = [network.graphs(frames) for frames in split]
        if not any(graph.ends.size for graph in graphs[0]):
            raise no_neighbours(network.cutoff_A)
        if is_compiled := network.accelerate(graphs[0], say):
            # What is left to torch is too small to share out.
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        trainer = _trainer(network, graphs, recipe, settings, fresh=not path.exists())
        identity = _identity(split, recipe, settings, trainer.plan)
        if path.exists():
            checkpoint.restore(path, identity, trainer)
            say(f"resuming from {path}, after {trainer.epoch} epochs")
        elif is_compiled:
            trainer.use_threads(min(thread_count(), MOST_THREADS))
        _train(trainer, lambda: checkpoint.save(path, identity, trainer), stop, say)
        if not trainer.finished:
            say(f"stopped after {trainer.epoch} epochs; the same command resumes from {path}")
            return None
        if trainer.epoch < trainer.plan.epochs:
            say(f"stopped early, as validation had stalled; the best epoch was {trainer.progress.best_epoch}")
        trainer.keep_best()
        predicted = [network.predicted(part) for part in graphs]
        check_better_than_trivial(split, predicted)
        notes = {**provenance(), "run": identity, "best_epoch": trainer.progress.best_epoch}
        notes |= {"undetermined": undetermined_note(undetermined)} if undetermined else {}
        notes["range"] = note_after_fit(split.training, settings.start)
        write_package(output, network, section, network.small_cell(split.training[0]), notes)
        return predicted


def _network(recipe: Recipe, settings: Training) -> tuple[Network, dict[str, Any]]:
    device = chosen_device(settings.device)
    try:
        model = (
            read_model(settings.start).requires_grad_(True) if settings.start else build_model(recipe.model)
        )
    except Exception as error:  # a builder checks its arguments with any type
        if settings.config:
            raise unusable_config(settings.config, error) from None
        raise
    model, section = with_shift_per_element(model, recipe.model)
    return Network(model, device), section


def _trainer(
    network: Network, graphs: list[list[Graph]], recipe: Recipe, settings: Training, fresh: bool
) -> Trainer:
    training, validation, _ = graphs
    is_new = "r_max" in recipe.model
    if fresh:
        if is_new:
            network.shrink_readout()
        network.fit_shifts(training[:: len(training) // _FRAMES_FOR_FIRST_SHIFTS + 1])
    atoms = np.mean([len(graph.frame.numbers) for graph in training])
    # A lone frame's energy cannot be centred on others, so its gradient would be a spike.
    usual_batch = int(np.clip(round(ATOMS_PER_BATCH / atoms), 2, 8))
    usual_epochs = FAST_EPOCHS if settings.preset is Preset.fast else EPOCHS
    plan = Plan(
        epochs=settings.epochs or recipe.epochs or usual_epochs,
        patience=settings.patience or PATIENCE,
        batch_size=settings.batch_size or recipe.batch_size or usual_batch,
        learning_rate=settings.learning_rate or (LEARNING_RATE if is_new else FINE_TUNING_RATE),
        weights=settings.weights,
        seed=settings.seed,
    )
    return Trainer(network, training, validation, plan)


def _identity(split: Split, recipe: Recipe, settings: Training, plan: Plan) -> dict[str, str]:
    model = potential_identity(str(settings.start)) if settings.start else _rounded(recipe.model)
    return {
        "the frames or their split": " ".join(checkpoint.digest_of(frames)[:16] for frames in split),
        "the model": model,
        **{name.replace("_", " "): json.dumps(value) for name, value in asdict(plan).items()},
    }


def _rounded(section: dict[str, Any]) -> str:
    """Return JSON to 8 digits. The last ones depend on the processor, and a job may resume on another."""
    return json.dumps(json.loads(json.dumps(section), parse_float=lambda text: f"{float(text):.8g}"))


def _train(trainer: Trainer, save: Callable[[], None], stop: Event, say: Callable[[str], None]) -> None:
    start = saved = time.monotonic()
    first_step = trainer.progress.step
    said = -np.inf
    while not (trainer.finished or stop.is_set()):
        score = trainer.advance()
        now = time.monotonic()
        step = trainer.progress.step
        is_due = now - said > _SECONDS_BETWEEN_LINES or trainer.finished
        if (is_due and step % trainer.steps_per_epoch == 0) or now - max(said, start) > _LONGEST_SILENCE_S:
            say(_progress_line(trainer, score, (now - start) / (step - first_step)))
            said = now
        if now - saved > _SECONDS_BETWEEN_CHECKPOINTS:
            save()
            saved = now
    # Also when finished, so that a failure to write the package costs nothing.
    save()


def _progress_line(trainer: Trainer, score: Score | None, step_s: float) -> str:
    done = trainer.progress.step / trainer.steps_per_epoch
    parts = [f"epoch {done:.5g} of {trainer.last_epoch}"]
    if score:
        errors = {"meV/atom": score.energy_meV_per_atom, "eV/Å": score.force_eV_per_A}
        rmse = " and ".join(f"{value:.4g} {unit}" for unit, value in errors.items() if value is not None)
        parts.append(f"validation loss {score.loss:.4g}, RMSE about the mean {rmse}")
    if not trainer.finished:
        left_s = (trainer.last_epoch - done) * trainer.steps_per_epoch * step_s
        parts.append(f"up to {left_s / 60:.1f} min left")
    return "; ".join(parts)
