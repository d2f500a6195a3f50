"""Reading HDF5 datasets, whose shapes may claim any size."""

from typing import Any

# No deflated data is smaller than this share of its size.
_BEST_COMPRESSION = 1032


def backed(dataset: Any) -> Any:
    """Return an h5py dataset that is safe to read whole. Raises ValueError if its file cannot hold it."""
    if dataset.nbytes > 2**20 and dataset.nbytes > _BEST_COMPRESSION * dataset.file.id.get_filesize():
        raise ValueError(f"{dataset.name} claims {dataset.nbytes} bytes, far more than the file has")
    return dataset
