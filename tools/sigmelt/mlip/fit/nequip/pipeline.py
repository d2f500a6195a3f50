"""The gradients of successive batches, each found by its own worker on its own copy of the network.

A batch has too few frames to share among cores, so the steps overlap instead. A gradient is then begun
before the steps ahead of it have moved the weights. It is taken where they will be if the last step repeats,
which with momentum is close (weight prediction: Kosson et al., MLSys 2021).
"""

import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from copy import deepcopy
from functools import partial
from multiprocessing.process import BaseProcess
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .batches import Graph
from .gradients import Gradient, Objective, gradient_of
from .model import Network

_worker = threading.local()


class Pipeline:
    """Gradients in the order that they were asked for, with `depth` of them under way at once."""

    def __init__(self, network: Network, depth: int) -> None:
        self.depth = depth
        self._network = network
        self._pool = _workers(network, depth) if depth > 1 else None
        self._weights = [
            [weight.detach().clone() for weight in network.parameters] for _ in range(depth) if self._pool
        ]
        self._pending = deque[Callable[[], Gradient]]()

    def __len__(self) -> int:
        return len(self._pending)

    def state(self) -> list[Tensor]:
        """Return the workers' weights, from which the gradients under way can be found again."""
        return [array for weights in self._weights for array in weights]

    def predict_weights(self, step: int, before: Sequence[Tensor]) -> None:
        """Set the weights for that step's gradient, from the network's now and one step `before`."""
        if self._pool:
            targets = self._weights[step % self.depth]
            for target, old, new in zip(targets, before, self._network.parameters, strict=True):
                torch.lerp(old, new.detach(), float(self.depth), out=target)

    def ask(self, step: int, batch: Sequence[Graph], objective: Objective) -> None:
        """Begin that step's gradient. At a depth of one, that waits until it is taken."""
        if self._pool:
            weights = [weight.numpy() for weight in self._weights[step % self.depth]]
            self._pending.append(partial(_received, self._pool.submit(_work, weights, batch, objective)))
        else:
            self._pending.append(partial(gradient_of, self._network, batch, objective))

    def take(self) -> Gradient:
        """Return the oldest gradient that was asked for."""
        return self._pending.popleft()()


def _workers(network: Network, count: int) -> Executor:
    """Threads wait for Python's lock. But where torch sees a GPU, its autograd refuses a forked process."""
    if torch.accelerator.device_count():
        # Copying traces e3nn's graphs, which two threads must not do at once.
        copies = [deepcopy(network) for _ in range(count)]
        return ThreadPoolExecutor(count, initializer=_start_thread, initargs=(copies,))
    return ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start_process, (network,))


def _start_thread(copies: list[Network]) -> None:
    _worker.network = copies.pop()


def _start_process(network: Network) -> None:
    _worker.network = network
    threading.Thread(target=_end_with, args=[multiprocessing.parent_process()], daemon=True).start()


def _end_with(parent: BaseProcess) -> None:
    """The worker of a killed run would wait for ever, and keep the checkpoint's lock."""
    parent.join()
    os._exit(1)


def _work(weights: list[np.ndarray], batch: Sequence[Graph], objective: Objective) -> Gradient:
    for parameter, weight in zip(_worker.network.parameters, weights, strict=True):
        parameter.detach().copy_(torch.from_numpy(weight))
    gradient = gradient_of(_worker.network, batch, objective)
    # A tensor would be sent as a file of shared memory, which is slow.
    arrays: Any = [part.numpy() for part in gradient.by_parameter]
    return gradient._replace(by_parameter=arrays)


def _received(job: Future[Gradient]) -> Gradient:
    gradient = job.result()
    return gradient._replace(by_parameter=[torch.from_numpy(part) for part in gradient.by_parameter])
