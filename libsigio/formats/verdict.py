"""The verdict on a run (`convergence/1`)."""

from typing import Any, Literal

from msgspec import Struct


class Verdict(Struct, kw_only=True):
    """Whether one run has converged, and to what. formats/convergence.md explains each field."""

    format: Literal["convergence/1"] = "convergence/1"
    id: str
    source: str
    code: str
    structure_hash: str | None = None
    converged: bool | None
    reason: str
    running: bool = False
    sustained_from: int | None
    rule_met_at: int | None = None
    solves: int
    launches: int | None = None
    residuals: list[float | None]
    solve_numbers: list[int]
    energies_eV: list[float | None]
    energy_eV: float | None = None
    fixed_point_eV: float | None = None
    fixed_point_error_eV: float | None = None
    failed_solves: list[int] = []
    mu_eV: float | None = None
    occupancies: list[float] | None = None
    tolerance: float
    energy_tolerance_eV_per_site: float
    error_eV_per_site: float | None = None
    branch: int | None = None
    branch_difference: str | None = None
    cpu_s: float | None = None
    history: list[dict[str, Any]] = []
