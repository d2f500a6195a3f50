"""Adding records to an archive, so that one structure, state and branch is stored once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from libsigio.archive import Archive, Entry, write_archive
from libsigio.convergence import branch_difference
from libsigio.dmft.dft_settings import settings_difference
from libsigio.formats.sigma import Sigma
from libsigio.legendre import matsubara_eV, reconstruct
from libsigio.state import mismatch, same_state, state_of
from libsigio.storage.files import writer_lock
from libsigio.units import Floats

from .fingerprint import fingerprint
from .geometry.matching import match_structures

# Below one step of molecular dynamics, and above the rounding of structure files.
SAME_POSITION_A = 5e-4
# Signatures of one crystal, however it is rounded, differ by less. Only those in adjacent bins are compared.
_BIN = 5e-4
# Monte Carlo noise at the first frequency is below a fifth of this.
_BRANCH_EV = 0.15
_BRANCH_SHARE = 0.1


def entry_of(record: Sigma) -> Entry:
    """Return a record as an archive stores it, with the fingerprint of its structure."""
    return Entry.of(
        record, fingerprint(record.structure, record.where) if record.structure else np.zeros((0, 0))
    )


def extend_archive(path: str | Path, entries: Iterable[Entry]) -> Counter[str]:
    """Add to an archive, or create it. Count what was `added`, `replaced` and `held` already."""
    outcomes: Counter[str] = Counter()
    with writer_lock(Path(path), queue=True):
        stored = _Stored()
        if Path(path).exists() and Path(path).stat().st_size:
            with Archive(path) as archive:
                for entry in archive.entries():
                    stored.append(entry)
        for entry in entries:
            outcomes[stored.offer(entry)] += 1
        if outcomes.keys() - {"held"}:
            write_archive(path, stored.entries)
        else:
            Path(path).touch()  # for Make
    return outcomes


class _Stored:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._bins: dict[object, list[tuple[int, list[float]]]] = defaultdict(list)

    @staticmethod
    def _signature(entry: Entry) -> list[float]:
        """A few numbers that two descriptions of one crystal share."""
        if not entry.fingerprint.size:
            return [0.0]
        leading = entry.fingerprint[:, :4].mean(axis=0).tolist()
        return [*leading, *[0.0] * (4 - len(leading)), entry.volume_A3_per_atom / 100]

    def append(self, entry: Entry) -> None:
        signature = self._signature(entry)
        self._bins[entry.key.composition, int(signature[0] / _BIN)].append((len(self.entries), signature))
        self.entries.append(entry)

    def _near(self, entry: Entry) -> Iterator[int]:
        ours = self._signature(entry)
        for step in (0, -1, 1):
            for row, theirs in self._bins[entry.key.composition, int(ours[0] / _BIN) + step]:
                if (
                    abs(ours[-1] - theirs[-1]) < _BIN
                    and max(abs(a - b) for a, b in zip(ours, theirs, strict=True)) < _BIN
                ):
                    yield row

    def offer(self, entry: Entry) -> str:
        new = None
        for row in self._near(entry):
            new = new or entry.record()
            old = self.entries[row].record()
            if _same_result(new, old):
                better = _rank(new) > _rank(old)
                continued = (
                    _rank(new) == _rank(old) and new.source == old.source and _content(new) != _content(old)
                )
                if not (better or continued):
                    return "held"
                self.entries[row] = entry
                return "replaced"
        self.append(entry)
        return "added"


def _rank(record: Sigma) -> tuple[int, int, bool]:
    held = record.complete + bool(record.legendre_eV)
    return held, {False: 0, None: 1, True: 2}[record.converged], record.mu_eV is not None


def _content(record: Sigma) -> tuple[object, ...]:
    return record.sigma_inf_eV, record.legendre_eV, record.mu_eV, record.batch, record.blocks


def _same_result(first: Sigma, second: Sigma) -> bool:
    ours = state_of(first)
    theirs = state_of(second)
    if _rank(first)[0] == _rank(second)[0]:
        if not same_state(ours, theirs):
            return False
    elif mismatch(*((theirs, ours) if _rank(first) > _rank(second) else (ours, theirs))):
        return False
    if settings_difference(first.dft, second.dft):
        return False
    if first.structure and second.structure:
        if not match_structures(first.structure, second.structure, SAME_POSITION_A):
            return False
    elif first.source != second.source:
        return False
    n_sites = len({atom for block in first.blocks for atom in block.atoms}) or 1
    if branch_difference(first, second, n_sites):
        return False
    if not (first.complete and second.complete):
        return True
    levels = _levels_eV(first), _levels_eV(second)
    return levels[0].shape == levels[1].shape and np.allclose(*levels, rtol=_BRANCH_SHARE, atol=_BRANCH_EV)


def _levels_eV(record: Sigma) -> Floats:
    """Return the sorted eigenvalues of the two parts of Σ(iω_0) minus the double counting."""
    values_eV = reconstruct(record, matsubara_eV(record.beta_per_eV or 0, 1))[:, 0]
    counted_eV = record.double_counting_eV or record.sigma_inf_eV or []
    values_eV[: len(counted_eV)] -= counted_eV
    matrices = [np.append(0, values_eV)[np.array(b.components)] for b in record.blocks] or [
        np.diag(values_eV)
    ]
    parts = [
        [np.linalg.eigvalsh(phase * m + (phase * m).conj().T) / 2 for m in matrices] for phase in (1, -1j)
    ]
    return np.sort([np.concatenate(part) for part in parts])
