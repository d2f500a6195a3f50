"""A figure that is saved atomically, in the format of its file's ending."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from matplotlib.figure import Figure

from .storage.files import atomic_path, check_image_name


@contextmanager
def new_figure(path: Path, size_inches: tuple[float, float]) -> Iterator[Figure]:
    """Yield an empty figure, which is saved as `path` if the block succeeds."""
    check_image_name(path)
    figure = Figure(figsize=size_inches, layout="constrained")
    yield figure
    with atomic_path(path) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=130)
