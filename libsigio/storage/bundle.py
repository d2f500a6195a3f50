"""A tree of dataclasses and arrays in one HDF5 file: JSON for the tree, and datasets for the arrays."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import msgspec
import numpy as np

from ..errors import InputError
from .files import write_bytes

# We do not compress, but h5repack may have.
_MOST_COMPRESSION = 100


@contextmanager
def new_hdf5(path: str | Path, **options: Any) -> Iterator[Any]:
    """Build a file in memory, and then write it atomically. HDF5 itself does not survive a full disk."""
    with h5py.File(image := io.BytesIO(), "w", **options) as file:
        yield file
    write_bytes(path, image.getvalue())


def write_bundle(path: str | Path, format_name: str, tree: object) -> None:
    """Write `tree` atomically, as a file of the format `format_name`."""
    # From that version on HDF5 keeps checksums of its own structures too.
    with new_hdf5(path, libver=("v110", "v110")) as file:
        arrays = file.create_group("arrays")

        def stored(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            return arrays.create_dataset(str(len(arrays)), data=value, fletcher32=value.size > 0).name

        file.attrs["format"] = format_name
        text = np.frombuffer(msgspec.json.encode(tree, enc_hook=stored), np.uint8)
        file.create_dataset("json", data=text, fletcher32=True)


def read_bundle[T](path: str | Path, format_name: str, kind: type[T], remedy: str) -> T:
    """Return the tree in a file of the format `format_name`. `remedy` ends the error for any other."""
    room = _MOST_COMPRESSION * Path(path).stat().st_size

    def array(name: str) -> Any:
        nonlocal room
        room -= (dataset := file[name]).nbytes
        if room < 0 or dataset.dtype.kind not in "biufc":
            raise ValueError(f"{name} claims more data than the file has, or holds no numbers")
        return dataset[:]

    try:
        with h5py.File(path, "r", locking=False) as file:
            if str(found := file.attrs.get("format")) != format_name:
                raise InputError(path, f"its format is {found!r}, and {format_name!r} is needed", remedy)
            return msgspec.json.decode(
                array("json").tobytes(), type=kind, dec_hook=lambda _, name: array(name)
            )
    except InputError:
        raise
    except Exception as error:  # h5py, and a class that checks arrays of the wrong shape, fail with any type
        raise InputError(path, f"it is not a whole {format_name} file ({error})", remedy) from None
