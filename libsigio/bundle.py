"""A tree of dataclasses and arrays in one HDF5 file: JSON for the tree, and datasets for the arrays."""

from pathlib import Path
from typing import Any, TypeVar

import h5py
import msgspec
import numpy as np

from .errors import InputError
from .files import atomic_path

T = TypeVar("T")


def write_bundle(path: str | Path, format_name: str, tree: object) -> None:
    with atomic_path(path) as temporary, h5py.File(temporary, "w", locking=False) as file:
        arrays = file.create_group("arrays")

        def stored(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            return arrays.create_dataset(str(len(arrays)), data=value, fletcher32=value.size > 0).name

        file.attrs["format"] = format_name
        file["json"] = np.frombuffer(msgspec.json.encode(tree, enc_hook=stored), np.uint8)


def read_bundle(path: str | Path, format_name: str, kind: type[T], remedy: str) -> T:
    Path(path).stat()  # h5py's message for a missing file is hard to read
    try:
        with h5py.File(path, "r", locking=False) as file:
            if str(found := file.attrs.get("format")) != format_name:
                raise InputError(path, f"its format is {found!r}, and {format_name!r} is needed", remedy)
            return msgspec.json.decode(
                file["json"][:].tobytes(), type=kind, dec_hook=lambda _, name: file[name][:]
            )
    except (OSError, KeyError, msgspec.DecodeError) as error:
        raise InputError(path, f"it is not a whole {format_name} file ({error})", remedy) from None
