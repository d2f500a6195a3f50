"""Python values as TRIQS keeps them in HDF5: a group's `Format` attribute names its type."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...storage.datasets import backed

type Group = Any  # h5py.Group, which is slow to import and has no type hints
# Any member can be missing or of another type, and h5py reports damage under several of these.
_DAMAGE = (
    OSError,
    RuntimeError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    SyntaxError,
    OverflowError,
)


@dataclass(frozen=True)
class Typed:
    """An instance of one of TRIQS' classes; a plain group if `format` is empty."""

    format: str
    members: Mapping[str, Any]


@contextmanager
def open_archive(path: Path) -> Iterator[Group]:
    """Open for reading without a lock, which would stop a running job from writing."""
    import h5py

    try:
        with h5py.File(path, "r", locking=False) as archive:
            yield archive
    except _DAMAGE as error:
        cause = f"the archive is incomplete or damaged ({error})"
        raise InputError(path, cause, "If its job is writing, try again; otherwise copy it again") from None


def format_of(node: Group) -> str:
    """Return the TRIQS type that an HDF5 node holds, or an empty string."""
    name = node.attrs.get("Format", node.attrs.get("TRIQS_HDF5_data_scheme", ""))
    return name.decode() if isinstance(name, bytes) else str(name)


def load(node: Group) -> Any:
    """Return a dataset as a number, string or array, and a group as a list or dict. None stays None."""
    if node is None:
        return None
    if hasattr(node, "keys"):
        if format_of(node).endswith(("List", "Tuple", "ListWrap", "TupleWrap")):
            return [load(node[key]) for key in sorted(node, key=int)]
        return {key: load(member) for key, member in node.items()}
    value = backed(node)[()]
    if "__complex__" in node.attrs:
        value = np.ascontiguousarray(value, float).view(complex)[..., 0][()]
    if isinstance(value, bytes):
        return value.decode()
    return value.item() if isinstance(value, np.generic) else value


def dump(members: Mapping[str, Any]) -> bytes:
    """Return an archive that TRIQS reads back as `members`."""
    import h5py

    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as archive:
        for key, value in members.items():
            _store(archive, key, value)
    return buffer.getvalue()


def _store(parent: Group, key: str, value: Any) -> None:
    if isinstance(value, list | tuple):
        kind = "List" if isinstance(value, list) else "Tuple"
        value = Typed(kind, {str(index): item for index, item in enumerate(value)})
    elif isinstance(value, dict):
        value = Typed("Dict", value)
    if isinstance(value, Typed):
        group = parent.create_group(key)
        if value.format:
            group.attrs["Format"] = value.format
        for name, member in value.members.items():
            _store(group, name, member)
    elif np.iscomplexobj(value):
        parent[key] = np.stack([value.real, value.imag], axis=-1)
        parent[key].attrs["__complex__"] = "1"
    else:
        parent[key] = value
