"""The gradients of successive batches, each found by its own worker on its own copy of the network.

A batch has too few frames to share among cores, so the steps overlap instead. A gradient is then begun
before the steps ahead of it have moved the weights. It is taken where they will be if the last step repeats,
which with momentum is close (weight prediction: Kosson et al., MLSys 2021).
"""

import mmap
import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from copy import deepcopy
from functools import partial
from multiprocessing.process import BaseProcess
from typing import NamedTuple

import torch
from torch import Tensor

from .batches import Graph
from .gradients import Gradient, Objective, gradient_of
from .model import Network

_worker = threading.local()


class _Slot(NamedTuple):
    """One step's arrays, in memory that the workers share."""

    weights: list[Tensor]
    gradients: list[Tensor]


class Pipeline:
    """Gradients in the order that they were asked for, with `depth` of them under way at once."""

    def __init__(self, network: Network, depth: int) -> None:
        self.depth = depth
        self._network = network
        count = depth if depth > 1 else 0
        self._slots = [_Slot(_shared(network.parameters), _shared(network.parameters)) for _ in range(count)]
        self._pool = _workers(network, self._slots) if count else None
        self._pending = deque[Callable[[], Gradient]]()

    def __len__(self) -> int:
        return len(self._pending)

    def state(self) -> list[Tensor]:
        """Return the workers' weights, from which the gradients under way can be found again."""
        return [array for slot in self._slots for array in slot.weights]

    def predict_weights(self, step: int, before: Sequence[Tensor]) -> None:
        """Set the weights for that step's gradient, from the network's now and one step `before`."""
        if self._pool:
            targets = self._slots[step % self.depth].weights
            for target, old, new in zip(targets, before, self._network.parameters, strict=True):
                torch.lerp(old, new.detach(), float(self.depth), out=target)

    def ask(self, step: int, batch: Sequence[Graph], objective: Objective) -> None:
        """Begin that step's gradient. At a depth of one, that waits until it is taken."""
        if self._pool:
            job = self._pool.submit(_work, step % self.depth, batch, objective)
            gradients = self._slots[step % self.depth].gradients
            self._pending.append(lambda: job.result()._replace(by_parameter=gradients))
        else:
            self._pending.append(partial(gradient_of, self._network, batch, objective))

    def take(self) -> Gradient:
        """Return the oldest gradient that was asked for. Its arrays last until the next is asked for."""
        return self._pending.popleft()()


def _shared(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Return copies that a forked process can write to."""
    rooms = (torch.frombuffer(mmap.mmap(-1, tensor.nbytes), dtype=tensor.dtype) for tensor in tensors)
    return [room.view(old.shape).copy_(old.detach()) for room, old in zip(rooms, tensors, strict=True)]


def _workers(network: Network, slots: list[_Slot]) -> Executor:
    """Threads wait for Python's lock. But where torch sees a GPU, its autograd refuses a forked process."""
    if torch.accelerator.device_count():
        # Copying traces e3nn's graphs, which two threads must not do at once.
        copies = [deepcopy(network) for _ in slots]
        return ThreadPoolExecutor(len(slots), initializer=_start, initargs=(copies, slots))
    return ProcessPoolExecutor(
        len(slots), multiprocessing.get_context("fork"), _start_process, (network, slots)
    )


def _start(copies: list[Network], slots: list[_Slot]) -> None:
    _worker.network = copies.pop()
    _worker.slots = slots


def _start_process(network: Network, slots: list[_Slot]) -> None:
    _start([network], slots)
    threading.Thread(target=_end_with, args=[multiprocessing.parent_process()], daemon=True).start()


def _end_with(parent: BaseProcess) -> None:
    """The worker of a killed run would wait for ever, and keep the checkpoint's lock."""
    parent.join()
    os._exit(1)


def _work(number: int, batch: Sequence[Graph], objective: Objective) -> Gradient:
    slot = _worker.slots[number]
    for parameter, weight in zip(_worker.network.parameters, slot.weights, strict=True):
        parameter.detach().copy_(weight)
    gradient = gradient_of(_worker.network, batch, objective)
    for target, part in zip(slot.gradients, gradient.by_parameter, strict=True):
        target.copy_(part)
    return gradient._replace(by_parameter=[])
