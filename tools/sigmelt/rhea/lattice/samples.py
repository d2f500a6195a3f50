"""A labelled frame that has been placed on its lattice."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from libsigio.labelled import Labelled, Unusable

from .mapping import Mapped, Rejection, map_to_lattice
from .ordering import Pattern, pattern_of

NO_ENERGY = "it is unlabelled: no energy was found (--energy-key names one)"


@dataclass(frozen=True)
class Sample:
    frame: Labelled
    mapped: Mapped
    pattern: Pattern


def sample_of(frame: Labelled | Unusable, lattice: str | None = None) -> Sample:
    """Return the frame on its lattice, or raise Rejection. One with forces alone is a sample too."""
    if isinstance(frame, Unusable):
        raise Rejection(frame.error.cause)
    if not frame.has_energy_or_forces:
        raise Rejection(frame.flaw or NO_ENERGY)
    mapped = map_to_lattice(frame.numbers, frame.cell_A, frame.positions_A, lattice)
    return Sample(frame, mapped, pattern_of(mapped.decoration))


def content_digest(frames: Iterable[Labelled | Unusable], *others: str | None) -> str:
    """A short hash of the frames' numbers, whatever files they came from."""
    digest = hashlib.sha256(" ".join(map(str, others)).encode())
    for frame in frames:
        if isinstance(frame, Labelled):
            arrays = (
                frame.numbers,
                frame.cell_A,
                frame.positions_A,
                frame.forces_eV_per_A,
                frame.stress_eV_per_A3,
            )
            digest.update(
                b"".join([repr(frame.energy_eV).encode(), *(a.tobytes() for a in arrays if a is not None)])
            )
        else:
            digest.update(frame.error.cause.encode())
    return digest.hexdigest()[:16]
