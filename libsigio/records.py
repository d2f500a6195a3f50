"""Self-energy records, from either container: JSON Lines or an HDF5 archive."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .errors import InputError
from .formats.jsonl import OnError, parse_lines, raise_error
from .formats.sigma import Sigma, sigma_from_dict
from .storage.files import display_name, is_hdf5, read_text


def read_sigmas(path: str | Path, on_error: OnError = raise_error) -> Iterator[Sigma]:
    """Yield the records of an archive or a JSON Lines file (`-` is stdin); bad lines go to `on_error`."""
    if is_hdf5(path):
        from .archive import Archive

        with Archive(path) as archive:
            yield from archive
        return
    yield from parse_sigmas(read_text(path), display_name(path), on_error)


def parse_sigmas(text: str, name: str, on_error: OnError = raise_error) -> Iterator[Sigma]:
    """Yield the records in JSON Lines text. `name` stands for its file in messages."""
    if text[1:4] == "HDF":
        raise InputError(name, "an HDF5 archive cannot be read from a pipe", "Name the file as an argument")
    yield from parse_lines(text.split("\n"), name, sigma_from_dict, on_error)


def is_archive(path: str | Path) -> bool:
    """Tell one of our HDF5 files, of any version, from those of other programs."""
    if not is_hdf5(path):
        return False
    import h5py

    with suppress(OSError), h5py.File(path, "r", locking=False) as file:
        return str(file.attrs.get("format")).startswith("sigma-archive/")
    return False
