"""The checkpoint of mlip-eval: the labels of each structure, kept as soon as they are computed."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from ase.calculators.calculator import BaseCalculator

from libsigio import cli
from libsigio.labelled import Labelled
from libsigio.storage.files import append_bytes, writer_lock
from libsigio.storage.journal import damaged, exit_when_asked_to_stop, finished_lines
from sigmelt.potentials.labelling import Labels, calculated, with_labels


class _Entry(msgspec.Struct, array_like=True):
    """Arrays are their bytes, which is exact and far quicker than decimals."""

    geometry: str
    energy_eV: float
    forces: bytes | None
    stress: bytes | None
    keys: dict[str, str]


class Journal:
    """A calculator's labels: those of an earlier run are reused, and each new one is appended to the file."""

    def __init__(self, path: Path, job: dict[str, Any], calculator: BaseCalculator) -> None:
        self._path = path
        self._calculator = calculator
        lines = finished_lines(path, "mlip-eval", job, "with another potential or other settings")
        # A structure that comes twice is computed twice: a noisy labeller's repeats are replicas.
        self.unused = defaultdict[str, list[Labels]](list)
        try:
            for entry in map(msgspec.json.Decoder(_Entry).decode, reversed(lines)):
                forces, stress = (
                    None if data is None else np.frombuffer(data, "<f8").reshape(-1, 3)
                    for data in (entry.forces, entry.stress)
                )
                self.unused[entry.geometry].append(Labels(entry.energy_eV, forces, stress, entry.keys))
        except ValueError, RecursionError:
            raise damaged(path) from None
        self.n_kept = len(lines)
        if lines:
            cli.say(f"resuming, with {len(lines)} frame{'s' * (len(lines) > 1)} labelled already")

    def relabelled(self, frame: Labelled) -> Labelled:
        """Return the frame with the calculator's labels, from the checkpoint if it has them."""
        # Not the structure hash, which a rotation leaves alone while it changes the forces.
        arrays = frame.numbers, frame.cell_A, frame.positions_A
        geometry = hashlib.sha256(b"".join(map(_bytes, arrays))).hexdigest()[:32]
        if earlier := self.unused.get(geometry):
            return with_labels(frame, earlier.pop())
        labels = calculated(frame, self._calculator)
        forces, stress = (None if array is None else _bytes(array) for array in labels[1:3])
        entry = _Entry(geometry, labels.energy_eV, forces, stress, labels.keys)
        append_bytes(self._path, msgspec.json.encode(entry) + b"\n")
        self.n_kept += 1
        return with_labels(frame, labels)


def _bytes(array: Any) -> bytes:
    return np.asarray(array, "<f8").tobytes()


@contextmanager
def open_journal(
    path: Path, job: dict[str, Any], calculator: BaseCalculator, tally: cli.Tally
) -> Iterator[Journal]:
    """Yield the checkpoint at `path`, locked against other jobs.

    It is removed only once all its labels are in an output that Make will not delete.
    """
    exit_when_asked_to_stop()
    with writer_lock(path):
        journal = Journal(path, job, calculator)
        is_spent = False
        try:
            yield journal
            is_spent = not (tally.bad or any(journal.unused.values()))
            if journal.n_kept and not is_spent:
                cli.say(f"{path} is kept, so that the same command computes no label again")
        finally:
            if is_spent or not journal.n_kept:
                path.unlink()
