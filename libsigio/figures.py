"""A figure that is saved atomically, in the format of its file's ending."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from .errors import InputError
from .files import atomic_path


@contextmanager
def new_figure(path: Path, size_inches: tuple[float, float]) -> Iterator[Figure]:
    if (kind := path.suffix[1:].lower()) not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(path, "its ending is not that of an image", "Use .png, .pdf or .svg")
    figure = Figure(figsize=size_inches, layout="constrained")
    yield figure
    with atomic_path(path) as temporary:
        figure.savefig(temporary, format=kind, dpi=130)
