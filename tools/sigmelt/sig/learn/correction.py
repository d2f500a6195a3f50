"""Training the network on what the ridge fit leaves, and keeping it where validation says that it helps."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from libsigio.archive import stack_padded
from libsigio.units import Floats, Ints
from sigmelt.potentials.devices import chosen_device

from ..scoring import Errors
from .base import estimate
from .descriptors.design import Volumes
from .examples import DYNAMIC, LEVEL, MU, Example, labels_by_row
from .model import Correction, Fitted
from .network import CHANNELS, Corrector, Graph, Network
from .residuals import subtract
from .validation import Trial, baseline_errors, refitted, split, validation_errors

# Cells in a step. Few, so that a set of a hundred gives a dozen steps in an epoch.
_BATCH = 8
# AdamW's first learning rate. It is halved on a plateau, so it need only be high enough.
_RATE = 0.01
# Training stops after so many epochs without a better held-out loss, which is two halvings of the rate.
_PATIENCE = 12
_SECONDS_BETWEEN_LINES = 30
# An output is kept if it lowers the held-out error by this share, and by two standard errors.
_GAIN = 0.05
_JUDGED_BY = {DYNAMIC: "band_eV", LEVEL: "sigma_inf_eV", MU: "mu_error_eV"}


@dataclass(frozen=True)
class NetworkSettings:
    """How the network is trained."""

    always: bool  # keep it even where it does not help
    epochs: int  # the most for which it trains
    seed: int
    device: str
    say: Callable[[str], None]  # takes lines of progress


def add_network(
    fitted: Fitted, examples: Sequence[Example], folds: Ints, settings: NetworkSettings
) -> tuple[Fitted, list[Trial], list[Errors]] | None:
    """Return the model with a network, its held-out trials and their baseline; None if it does not help.

    One fold judges, a second says when to stop, and the network learns from the rest.
    """
    seen, unseen = split(examples, folds == 0)
    learning, stopping = split(seen, folds[folds != 0] == 1)
    plain = refitted(fitted, seen)
    corrector = _train(refitted(fitted, learning), learning, stopping, settings)

    def trials(one: Corrector) -> list[Trial]:
        model = refitted(fitted, subtract(seen, one))
        return validation_errors(model, unseen, one([example.described for example in unseen]))

    before = validation_errors(plain, unseen)
    after = trials(corrector)
    kept = list(_JUDGED_BY) if settings.always else []
    for name, metric in _JUDGED_BY.items():
        pairs = [
            [getattr(trial.errors, metric) for trial in pair] for pair in zip(before, after, strict=True)
        ]
        if len(errors := np.array([pair for pair in pairs if None not in pair])) > 1:
            gains = errors[:, 0] - errors[:, 1]
            helps = gains.mean() > max(_GAIN * errors[:, 0].mean(), 2 * gains.std(ddof=1) / len(gains) ** 0.5)
            kept += [name] * bool(helps)
            without_eV, with_eV = errors.mean(axis=0)
            verdict = "kept" if name in kept else "left out"
            settings.say(
                f"network, {name}: held-out error {with_eV:.4f} eV, {without_eV:.4f} without; {verdict}"
            )
    if not kept:
        return None
    whole = corrector.correction
    outputs = {
        e: {name: scale for name, scale in own.items() if name in kept} for e, own in whole.outputs.items()
    }
    corrector = replace(
        corrector, correction=replace(whole, outputs=outputs, mu_eV=whole.mu_eV * (MU in kept))
    )
    final = replace(refitted(fitted, subtract(examples, corrector)), correction=corrector.correction)
    return final, trials(corrector), baseline_errors(seen, unseen)


def _scales(rest: Sequence[Example], element: str) -> dict[str, Floats]:
    """Return what takes the network's channels, which are of order 1, to each quantity."""
    scales: dict[str, Floats] = {}
    for name, channels in ((DYNAMIC, slice(0, CHANNELS - 1)), (LEVEL, slice(CHANNELS - 1, None))):
        labels = [label for e in rest for label in e.labels.get(element, {}).values() if name in label.means]
        if labels:
            rows = np.concatenate([label.means[name] + label.deviations[name] for label in labels])
            variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
            scales[name] = np.zeros((CHANNELS, rows.shape[1]))
            scales[name][channels] = (axes * np.sqrt(abs(variances) + 1e-12)).T[::-1][: CHANNELS - 1]
    return scales


class _Batch:
    """Examples whose labels are what the ridge fit leaves."""

    def __init__(
        self, rest: Sequence[Example], network: Network, correction: Correction, device: torch.device
    ):
        def tensor(values: object) -> Tensor:
            return torch.as_tensor(np.array(values, np.float32), device=device)

        self.graph = Graph.of(
            [example.described for example in rest], network.scope, correction.volume, device
        )
        self.with_mu = [k for k, example in enumerate(rest) if example.mu_eV is not None]
        self.mu = tensor([rest[k].mu_eV for k in self.with_mu]) / correction.mu_eV
        self.terms = list[Any]()
        for element, scales in correction.outputs.items():
            for name, scale in scales.items():
                if own := {row: x for row, x in labels_by_row(rest, element).items() if name in x.means}:
                    unit = np.linalg.norm(scale)
                    labels = own.values()
                    parts = (
                        scale / unit,
                        [label.means[name] / unit for label in labels],
                        stack_padded([label.probes.T for label in labels]).mT,
                        stack_padded([label.deviations[name].T / unit for label in labels]).mT,
                    )
                    self.terms.append((element, list(own), *map(tensor, parts)))

    def loss(self, network: Network) -> Tensor:
        sites, mu = network(self.graph)
        misfits = [(mu[self.with_mu] - self.mu)[:, None]] if self.with_mu else []
        for element, rows, scale, means, probes, deviations in self.terms:
            isotropic, traceless = (part[rows] for part in sites[element])
            shape = (probes @ traceless @ scale - deviations).flatten(1) / probes.shape[1] ** 0.5
            misfits.append(torch.cat([isotropic @ scale - means, shape], dim=1))
        # Smooth L1 of each site's whole misfit, which no choice of axes changes.
        return torch.stack([((misfit**2).sum(dim=1) + 1).sqrt().mean() - 1 for misfit in misfits]).sum()


def _train(
    plain: Fitted, seen: Sequence[Example], unseen: Sequence[Example], settings: NetworkSettings
) -> Corrector:
    device = chosen_device(settings.device)
    random = np.random.default_rng(settings.seed)
    torch.manual_seed(settings.seed)
    rest, checks = (subtract(part, lambda cells: estimate(plain.base, cells)) for part in (seen, unseen))
    volumes = Volumes.of([e.described for e in seen])
    mu_eV = [e.mu_eV for e in rest if e.mu_eV is not None]
    outputs = {element: _scales(rest, element) for element in plain.base.shells}
    correction = Correction(
        {}, outputs, float(np.std(mu_eV or [0])) + 1e-6, (volumes.centre, volumes.half_width)
    )
    network = Network(plain.scope).to(device)
    order = random.permutation(len(rest))
    parts = np.array_split(order, -(-len(rest) // _BATCH))
    batches = [_Batch([rest[k] for k in part], network, correction, device) for part in parts]
    check = _Batch(checks, network, correction, device)
    optimiser = torch.optim.AdamW(network.parameters(), _RATE)
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, factor=0.5, patience=_PATIENCE // 3)
    best = np.inf
    best_epoch = 0
    said = time.monotonic()
    for epoch in range(settings.epochs):
        for k in random.permutation(len(batches)):
            optimiser.zero_grad()
            batches[k].loss(network).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()
        with torch.no_grad():
            schedule.step(loss := float(check.loss(network)))
        if loss < best:
            best = loss
            best_epoch = epoch
            correction.parameters.update(
                {n: p.detach().cpu().numpy().copy() for n, p in network.named_parameters()}
            )
        if time.monotonic() > said + _SECONDS_BETWEEN_LINES:
            said = time.monotonic()
            settings.say(f"network, epoch {epoch + 1} of at most {settings.epochs}: held-out loss {loss:.4f}")
        if epoch >= best_epoch + _PATIENCE:
            break
    return Corrector.load(plain.scope, correction, settings.device)
