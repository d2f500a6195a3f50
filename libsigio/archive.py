"""The HDF5 container of self-energy records (`sigma-archive/1`), with its index for donor searches."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import h5py
import msgspec
import numpy as np

from .errors import InputError
from .formats.jsonl import to_dict
from .formats.sigma import Sigma, sigma_from_dict
from .state import State, state_of
from .storage.bundle import new_hdf5
from .storage.datasets import backed
from .units import Floats, Ints

ARCHIVE_FORMAT = "sigma-archive/1"


class GroupKey(msgspec.Struct, frozen=True):
    """What the records of one group share. Records without a structure have an empty composition."""

    state: State
    composition: tuple[tuple[str, int], ...]
    complete: bool


@dataclass(frozen=True)
class Entry:
    """A record as it is stored, so that an archive can be extended without decoding it."""

    key: GroupKey
    header: bytes  # the record as JSON, with the shape of each `legendre_eV` in place of its numbers
    values: Floats
    fingerprint: Floats  # (n_atoms, length), atoms in alphabetical order of element
    volume_A3_per_atom: float
    mu_eV: float | None
    batch: str

    @classmethod
    def of(cls, record: Sigma, fingerprint: Floats) -> Self:
        """Return the stored form of `record`. `fingerprint` has the shape (n_atoms, length)."""
        fields = to_dict(record)
        values = [np.empty(0)]
        for holder in _holders(fields):
            array = np.array(holder["legendre_eV"], float, ndmin=2)
            holder["legendre_eV"] = array.shape
            values.append(array.ravel())
        structure = record.structure
        composition = tuple(structure.composition.items()) if structure else ()
        return cls(
            GroupKey(state_of(record), composition, record.complete),
            msgspec.json.encode(fields),
            np.concatenate(values),
            fingerprint,
            structure.volume_A3_per_atom if structure else 0.0,
            record.mu_eV,
            record.batch or "",
        )

    def record(self) -> Sigma:
        """Return the decoded record."""
        with _reading("archive"):
            return _decode(self.header, self.values, "archive")


@contextmanager
def _reading(where: str | Path) -> Iterator[None]:
    try:
        yield
    except (OSError, LookupError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        cause = f"it is not a whole HDF5 archive ({error})"
        raise InputError(where, cause, "Copy it again, or make one with sig-encode -o") from None


def _holders(fields: dict[str, Any]) -> list[dict[str, Any]]:
    return [holder for holder in (fields, fields.get("couplings")) if holder and holder["legendre_eV"]]


def _decode(header: bytes, values: Floats, where: str) -> Sigma:
    fields = msgspec.json.decode(header)
    for holder in _holders(fields):
        rows, columns = holder["legendre_eV"]
        holder["legendre_eV"] = values[: rows * columns].reshape(rows, columns).tolist()
        values = values[rows * columns :]
    return sigma_from_dict(fields, where)


@dataclass(frozen=True)
class Group:
    """The index of the records that share a key. Each array has one row per record."""

    key: GroupKey
    rows: Ints
    fingerprints: Floats
    volumes_A3_per_atom: Floats
    mu_eV: Floats  # 0 where `has_mu` is false
    has_mu: Any
    batches: Any

    def check(self, n_records: int) -> None:
        """Raise ValueError unless the arrays are as the format says."""
        arrays = [values for name, values in vars(self).items() if name != "key"]
        n_atoms = sum(count for _, count in self.key.composition)
        whole = (len(self.rows),)
        if not (
            "".join(values.dtype.kind for values in arrays).replace("u", "i") == "ifffbS"
            and self.fingerprints.shape[:-1] == (*whole, n_atoms)
            and all(values.shape == whole for values in arrays if values is not self.fingerprints)
            and 0 <= self.rows.min() <= self.rows.max() < n_records
            and np.isfinite(self.fingerprints.sum() + self.volumes_A3_per_atom.sum() + self.mu_eV.sum())
            and (self.volumes_A3_per_atom.min() > 0 or not n_atoms)
        ):
            raise ValueError("its index does not fit its records")

    def subset(self, mask: Any) -> Group:
        """Return the index of the records for which `mask`, of shape (n_records,), is true."""
        return Group(self.key, *(values[mask] for name, values in vars(self).items() if name != "key"))


class Archive:
    """An archive open for reading: a sequence of records, and their index."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.path.stat()  # h5py's message for a missing file is hard to read
        with _reading(self.path):
            # Writers replace the whole file, so readers need no lock, which many clusters lack.
            self._file = h5py.File(path, "r", locking=False)
            found = self._file.attrs.get("format")
        if not isinstance(found, str) or found != ARCHIVE_FORMAT:
            self._file.close()
            cause = f"its format is {found!r}, and this release reads {ARCHIVE_FORMAT!r}"
            raise InputError(path, cause, "Make an archive with sig-encode -o, or upgrade sigmelt")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    @cached_property
    def _stores(self) -> tuple[Any, Any, Ints]:
        with _reading(self.path):
            text, values, offsets = (
                backed(self._file[f"records/{n}"]) for n in ("json", "values", "offsets")
            )
            if offsets.ndim != 2 or offsets[-1].tolist() != [len(text), len(values)]:
                raise ValueError("the offsets do not fit the records")
            return text, values, offsets[:]

    def __len__(self) -> int:
        return len(self._stores[2]) - 1

    def __getitem__(self, row: int) -> Sigma:
        text, values, offsets = self._stores
        text_start, start = offsets[row]
        text_end, end = offsets[row + 1]
        with _reading(self.path):
            return _decode(text[text_start:text_end].tobytes(), values[start:end], f"{self.path}:{row}")

    def __iter__(self) -> Iterator[Sigma]:
        return (self[row] for row in range(len(self)))

    @cached_property
    def keys(self) -> list[GroupKey]:
        """Each group's state and composition, in the order of the groups' numbers."""
        with _reading(self.path):
            index = self._file["index"]
            return [msgspec.json.decode(index[str(k)].attrs["key"], type=GroupKey) for k in range(len(index))]

    def group(self, number: int) -> Group:
        """Return the index of the records whose key is `keys[number]`."""
        with _reading(self.path):
            stored = self._file[f"index/{number}"]
            names = ("row", "fingerprint", "volume_A3_per_atom", "mu_eV", "has_mu", "batch")
            group = Group(self.keys[number], *(backed(stored[name])[:] for name in names))
            group.check(len(self))
            return group

    def entries(self) -> list[Entry]:
        """Return every record in its stored form."""
        with _reading(self.path):
            text = self._stores[0][:].tobytes()
            values = self._stores[1][:]
            offsets = self._stores[2].tolist()
            found = {}
            for group in map(self.group, range(len(self.keys))):
                for k, row in enumerate(group.rows.tolist()):
                    (text_start, start), (text_end, end) = offsets[row : row + 2]
                    found[row] = Entry(
                        group.key,
                        text[text_start:text_end],
                        values[start:end],
                        group.fingerprints[k],
                        float(group.volumes_A3_per_atom[k]),
                        float(group.mu_eV[k]) if group.has_mu[k] else None,
                        group.batches[k].decode(),
                    )
            return [found[row] for row in range(len(self))]


def stack_padded(arrays: Sequence[Floats], length: int = 0) -> Floats:
    """Stack arrays that differ only in their last axis, padding it with zeros to at least `length`."""
    length = max(length, *(array.shape[-1] for array in arrays))
    stack = np.zeros((len(arrays), *arrays[0].shape[:-1], length), arrays[0].dtype)
    for padded, array in zip(stack, arrays, strict=True):
        padded[..., : array.shape[-1]] = array
    return stack


def write_archive(path: str | Path, entries: Sequence[Entry]) -> None:
    """Write `entries` as a whole new archive, atomically."""
    rows_of = defaultdict(list)
    for row, entry in enumerate(entries):
        rows_of[entry.key].append(row)
    sizes = [(0, 0), *((len(entry.header), len(entry.values)) for entry in entries)]
    with new_hdf5(path) as file:
        file.attrs["format"] = ARCHIVE_FORMAT
        file["records/json"] = np.frombuffer(b"".join(entry.header for entry in entries), np.uint8)
        file["records/values"] = np.concatenate([np.empty(0), *(entry.values for entry in entries)])
        file["records/offsets"] = np.cumsum(sizes, axis=0, dtype=np.int64)
        index = file.create_group("index")
        for number, (key, rows) in enumerate(rows_of.items()):
            members = [entries[row] for row in rows]
            group = index.create_group(str(number))
            group.attrs["key"] = msgspec.json.encode(key).decode()
            group["row"] = np.array(rows, np.int64)
            group["fingerprint"] = stack_padded([entry.fingerprint for entry in members]).astype(np.float32)
            group["volume_A3_per_atom"] = [entry.volume_A3_per_atom for entry in members]
            group["mu_eV"] = [entry.mu_eV or 0.0 for entry in members]
            group["has_mu"] = [entry.mu_eV is not None for entry in members]
            group["batch"] = np.array([entry.batch.encode() for entry in members])
