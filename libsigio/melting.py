"""A melting point (`melting-point/1`)."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from .errors import InputError
from .files import display_name, read_lines
from .records import OnError, parse_lines, raise_error, record_from_dict

POINT_FORMAT, POINT_FILE = "melting-point/1", "point.jsonl"
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Error = Annotated[float, Meta(ge=0, le=1e9)]


class BudgetLine(Struct):
    """The first line's shift is the melting point that the others move."""

    name: str
    shift_K: float
    error_K: Error
    statistical: bool


class Point(Struct, kw_only=True):
    format: Literal["melting-point/1"] = "melting-point/1"
    status: str = "ok"
    reason: str | None = None
    tm_K: Positive | None
    tm_error_K: Error | None = None
    pressure_GPa: Annotated[float, Meta(ge=-1e3, le=1e6)]
    element: str | None = None
    lattice: str | None = None
    structure_hash: str | None = None
    potential: str | None = None
    potential_identity: str | None = None
    n_atoms: int | None = None
    ensemble: str | None = None
    seed: int | None = None
    requested_pressure_GPa: float | None = None
    pressures_GPa: list[float] | None = None
    anisotropy_GPa: float | None = None
    side_temperatures_K: list[float] | None = None
    solid_fraction: float | None = None
    foreign_fraction: float | None = None
    solid_volume_A3_per_atom: Positive | None = None
    liquid_volume_A3_per_atom: Positive | None = None
    latent_heat_eV_per_atom: float | None = None
    latent_heat_error_eV_per_atom: Error | None = None
    slope_K_per_GPa: float | None = None
    timestep_fs: float | None = None
    drift_meV_per_atom_per_ps: float | None = None
    relaxation_ps: float | None = None
    duration_ps: float | None = None
    discarded_ps: float | None = None
    tm_statistical_error_K: Error | None = None
    error_budget: list[BudgetLine] | None = None
    n_labels: int | None = None
    warnings: list[str] = []
    source: str | None = None
    history: list[dict[str, Any]] = []
    extra: dict[str, Any] = {}

    def __post_init__(self) -> None:
        if self.status == "ok" and self.tm_K is None:
            raise ValueError("tm_K is null, although the status is ok")


def point_from_dict(fields: Any, where: str) -> Point:
    """A point that was typed by hand need not name its format."""
    if isinstance(fields, dict):
        fields = {"format": POINT_FORMAT, "source": where, **fields}
    return record_from_dict(fields, where, Point, POINT_FORMAT, "coex-run")


def read_points(path: str | Path, on_error: OnError = raise_error) -> Iterator[Point]:
    """`path` is a file, `-`, or a folder of coex-run."""
    path = Path(path) / POINT_FILE if Path(path).is_dir() else path
    return parse_lines(read_lines(path), display_name(path), point_from_dict, on_error)


def read_one_point(path: Path) -> Point:
    """Its tm_K is never None."""
    point, *others = read_points(path)
    if others:
        raise InputError(path, f"it holds {len(others) + 1} melting points", "Give a file with just one")
    if point.status != "ok":
        cause = f"that run found no melting point ({point.reason or point.status})"
        raise InputError(path, cause, "Give a point whose status is ok")
    return point
