"""The training loop. It advances one batch at a time, and its whole state can be saved between any two."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import ceil, isfinite

import numpy as np
import torch
from torch import Tensor

from libsigio.errors import InputError

from ..settings import Weights
from .batches import Graph
from .gradients import Objective, updated_rms
from .loss import Residuals
from .model import Network
from .optimiser import Soap
from .pipeline import Pipeline

_WARM_UP_STEPS = 50
# The rate falls in a straight line to zero over this last share of the run.
_DECAY_SHARE = 0.8
# Of the patience, to bring the rate down to zero once validation has stalled.
_EARLY_DECAY_SHARE = 0.5
# Of the energies' weight, while the rate is high. Raising it as the rate falls lowered held-out errors on Mo.
_EARLY_ENERGY_SHARE = 0.3
# The memory of the weights' exponential moving average is one epoch, up to this.
_LONGEST_AVERAGE_STEPS = 200
# Enough batches of two energies to know their scatter to a tenth.
_SCATTER_MEMORY_STEPS = 50


@dataclass(frozen=True)
class Plan:
    """The hyperparameters of a run. `patience` is in epochs, and `batch_size` in frames."""

    epochs: int
    patience: int
    batch_size: int
    learning_rate: float
    weights: Weights
    seed: int


@dataclass
class Progress:
    """What a checkpoint saves besides arrays."""

    step: int = 0
    # Of the latest batches' errors in energy per atom: their mean, and their RMS about it.
    offset_eV: float = 0.0
    scatter_eV: float = 0.0
    best_loss: float | None = None
    best_epoch: int = 0
    stalled_epoch: int | None = None
    threads: int = 1
    # Of the gradients that are under way, one for each thread.
    objectives: list[Objective] = field(default_factory=list)


@dataclass(frozen=True)
class Score:
    """The loss and the RMSEs on the validation set. An RMSE is None where there is no such label."""

    loss: float
    energy_meV_per_atom: float | None
    force_eV_per_A: float | None


class Trainer:
    """Trains a network, with a warm-up, a linear decay of the learning rate, and early stopping."""

    def __init__(
        self, network: Network, training: Sequence[Graph], validation: Sequence[Graph], plan: Plan
    ) -> None:
        self.network = network
        self.training = training
        self.validation = validation
        self.plan = plan
        self.optimiser = Soap(network.parameters, network.shapes)
        self.current = self.optimiser.parameters
        # Validation judges a running average of the weights, which single batches do not shake.
        self.average, self.best = ([weight.clone() for weight in self.current] for _ in range(2))
        # Spare frames join other batches. A lone energy cannot be centred, and its gradient would be a spike.
        self.steps_per_epoch = max(1, len(training) // plan.batch_size)
        self.atoms_per_frame = float(np.mean([len(graph.frame.numbers) for graph in training]))
        self.progress = Progress()
        self.use_threads(1)

    def use_threads(self, count: int) -> None:
        """Overlap that many steps, from the next one on. It changes the result as another seed would."""
        self.progress.threads = count
        self._pipeline = Pipeline(self.network, count)

    @property
    def epoch(self) -> int:
        """How many epochs are complete."""
        return self.progress.step // self.steps_per_epoch

    @property
    def last_epoch(self) -> int:
        """The epoch after which training ends, which is earlier than planned once validation has stalled."""
        if self.progress.stalled_epoch is None:
            return self.plan.epochs
        return min(
            self.plan.epochs, self.progress.stalled_epoch + ceil(self.plan.patience * _EARLY_DECAY_SHARE)
        )

    @property
    def finished(self) -> bool:
        """Whether the last epoch is complete."""
        return self.epoch >= self.last_epoch

    def _decay(self) -> float:
        """Return the learning rate's factor. Much is gained as it falls, so an early stop lowers it too."""
        now = self.progress.step / self.steps_per_epoch
        stalled = self.progress.stalled_epoch
        planned = min(1, (1 - now / self.plan.epochs) / _DECAY_SHARE)
        return planned if stalled is None else planned * (self.last_epoch - now) / (self.last_epoch - stalled)

    def state(self) -> list[Tensor]:
        """Return every array that training changes."""
        return [
            *self.network.state(),
            *self.average,
            *self.best,
            *self.optimiser.state(),
            *self._pipeline.state(),
        ]

    def advance(self) -> Score | None:
        """Train on one batch. At the end of an epoch, return the validation score if there is such a set."""
        plan = self.plan
        progress = self.progress
        step = progress.step
        self._fill_pipeline()
        loss, gradients, moments = self._pipeline.take()
        objective = progress.objectives.pop(0)
        if not isfinite(loss):
            cause = f"training diverged in epoch {self.epoch + 1}"
            raise InputError("--learning-rate", cause, f"Give a rate below {plan.learning_rate:g}")
        if moments:
            progress.offset_eV += (moments[0] - progress.offset_eV) / 4
            progress.scatter_eV = updated_rms(progress.scatter_eV, moments[1], objective.share)
        before = [weight.clone() for weight in self.current]
        warm_up = min(1, (step + 1) / min(_WARM_UP_STEPS, plan.epochs * self.steps_per_epoch / 5))
        self.optimiser.step(gradients, step, plan.learning_rate * warm_up * self._decay())
        progress.step += 1
        self._pipeline.predict_weights(step + self._pipeline.depth, before)
        self._fill_pipeline()
        newest = max(1 / min(self.steps_per_epoch, _LONGEST_AVERAGE_STEPS), 4 / (step + 4))
        for average, weight in zip(self.average, self.current, strict=True):
            average.lerp_(weight, newest)
        return None if progress.step % self.steps_per_epoch else self._end_epoch()

    def _fill_pipeline(self) -> None:
        objectives = self.progress.objectives
        for ahead in range(len(self._pipeline), self._pipeline.depth):
            step = self.progress.step + ahead
            # A resumed run has them already.
            if ahead == len(objectives):
                objectives.append(self._objective(step))
            epoch, place = divmod(step, self.steps_per_epoch)
            order = np.random.default_rng([self.plan.seed, epoch]).permutation(len(self.training))
            batch = [self.training[index] for index in order[place :: self.steps_per_epoch]]
            self._pipeline.ask(step, batch, objectives[ahead])

    def _objective(self, step: int) -> Objective:
        # A batch has few energies, so their gradient is noisy. They count in full only once steps are small.
        factor = 1 - (1 - _EARLY_ENERGY_SHARE) * min(1, 2 * self._decay())
        weights = replace(self.plan.weights, energy=self.plan.weights.energy * factor)
        share = max(1 / _SCATTER_MEMORY_STEPS, 1 / (step + 1))
        return Objective(
            weights, self.atoms_per_frame, self.progress.offset_eV, self.progress.scatter_eV, share
        )

    def _end_epoch(self) -> Score | None:
        score = self._validate() if self.validation else None
        if score is None or self.progress.best_loss is None or score.loss < self.progress.best_loss:
            self.progress.best_loss = score.loss if score else None
            self.progress.best_epoch = self.epoch
            _assign(self.best, self.average)
        elif (
            self.progress.stalled_epoch is None
            and self.epoch >= self.progress.best_epoch + self.plan.patience
        ):
            # What was learnt since then was noise, so the last epochs start from the best weights.
            self.progress.stalled_epoch = self.epoch
            _assign(self.current, self.best)
            _assign(self.average, self.best)
        return score

    def _validate(self) -> Score:
        with self._using(self.average):
            parts = [Residuals.of(*output) for output in self.network.outputs(self.validation)]
        residuals = Residuals(*map(torch.cat, zip(*parts, strict=True)))
        energies_eV, forces, *_ = residuals
        free = self.network.shifts_eV is not None and len(energies_eV) > 1
        offset_eV = residuals.mean_energy_eV.item() if free else self.progress.offset_eV
        total = residuals.loss(offset_eV, self.plan.weights, self.atoms_per_frame).item()
        loss = total / len(self.validation)
        errors = 1000 * (energies_eV - offset_eV), forces
        return Score(loss, *(e.square().mean().sqrt().item() if len(e) else None for e in errors))

    @contextmanager
    def _using(self, weights: list[Tensor]) -> Iterator[None]:
        kept = [weight.clone() for weight in self.current]
        _assign(self.current, weights)
        yield
        _assign(self.current, kept)

    def keep_best(self) -> None:
        """End the training: give the model its best weights, and the shifts that go with them."""
        _assign(self.current, self.best)
        self.network.fit_shifts(self.training)


def _assign(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)
