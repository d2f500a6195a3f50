"""Who labelled a frame, and how. Energies from different sources must not be pooled unasked."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from ..dmft.dft_settings import KPOINT_SPACING_RATIO, split_state
from ..errors import InputError
from ..labelled import Labelled, Unusable
from .label_keys import SIGMA0_KEY
from .smearing import Smearing

_KEYS = ("labelled_by", "energy_kind", "electronic_temperature_K", "state")
_REMEDY = "Give frames of one source, or pass --pool if their energies share one zero and method"
# Mixing, solvers, limits on steps, parallelism and output, in Quantum ESPRESSO, VASP, ABINIT and GPAW.
_ROUTE = re.compile(
    r"mixing_\w+|diago\w+|electron_maxstep|starting(wfc|pot)|disk_io|verbosity|max_seconds|tstress|tprnfor"
    r"|i?algo|[ab]mix(_mag)?|amin|maxmix|nelm(in|dl)?|ncore|[nk]par|nsim|lplane|lwave|lcharg"
    r"|nstep|nline|diemac|diemix|mixer|eigensolver|maxiter|parallel",
    re.IGNORECASE,
)


@lru_cache(64)
def energy_settings(settings: str) -> str:
    """Return a calculator's settings less those that only say how to get to the same energy."""

    def kept(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: kept(part) for key, part in value.items() if not _ROUTE.fullmatch(key)}
        return list(map(kept, value)) if isinstance(value, list) else value

    try:
        return msgspec.json.encode(kept(msgspec.json.decode(settings)), order="sorted").decode()
    except ValueError, RecursionError:
        return settings


def label_source(frame: Labelled) -> dict[str, str]:
    """Return what the frame says about who labelled it and how, by key."""
    info = {key.lower(): value for key, value in frame.info.items()}
    # A copy of a potential under another name is the same source.
    if "potential_identity" in info:
        info["labelled_by"] = info["potential_identity"]
    # Only our own frames mean the DMFT settings by it; in others it may be "liquid".
    if not info.get("format", "").startswith("dmft-labels/"):
        info.pop("state", None)
    elif "state" in info:
        info["state"] = split_state(info["state"])[0]
    return {key: _plain(info.get(key.lower())) for key in _KEYS}


def of_one_source(frames: Iterable[Labelled | Unusable]) -> Iterator[Labelled | Unusable]:
    """Pass the frames on, and raise InputError at the first whose labels have another source."""
    first: dict[str, tuple[str, str]] = {}
    spacings: list[tuple[float, str]] = []
    for frame in frames:
        if isinstance(frame, Labelled) and frame.has_energy_or_forces:
            spacings = _extreme_spacings(spacings, frame)
            for key, value in (label_source(frame) | _where_known(frame)).items():
                where, expected = first.get(key) or first.setdefault(key, (frame.where, value))
                if value != expected:
                    cause = f"its {key} is {value}, and that of {where} is {expected}"
                    raise InputError(frame.where, cause, _REMEDY)
        yield frame


def _extreme_spacings(so_far: list[tuple[float, str]], frame: Labelled) -> list[tuple[float, str]]:
    """Return the finest and the coarsest k-point spacing with their frames, which must be close."""
    try:
        ours = float(frame.key("kpoint_spacing_per_A") or ""), frame.where
    except ValueError:
        return so_far
    extremes = [min([*so_far, ours]), max([*so_far, ours])]
    if extremes[1][0] > KPOINT_SPACING_RATIO * extremes[0][0]:
        other, where = extremes[ours == extremes[0]]
        cause = f"its kpoint_spacing_per_A is {ours[0]:g}, and that of {where} is {other:g}"
        raise InputError(frame.where, f"{cause}: they differ by over {KPOINT_SPACING_RATIO - 1:.0%}", _REMEDY)
    return extremes


def _where_known(frame: Labelled) -> dict[str, str]:
    """Return what must agree only among the frames that show it."""
    known: dict[str, str] = {}
    if (frame.key("format") or "").startswith("dmft-labels/"):
        known |= split_state(frame.key("state") or "")[1]
    if settings := frame.key("calculator_settings"):
        known["calculator_settings"] = energy_settings(settings)
    if frame.energy_key and not frame.key("energy_kind"):
        if "free" not in frame.energy_key.lower():
            known["energy"] = "not named as a free energy"
        elif SIGMA0_KEY in frame.info:
            known["energy"] = "the free energy"
    return known


def check_one_source(frames: Iterable[Labelled]) -> None:
    """Raise InputError if the frames' labels are from different sources."""
    deque(of_one_source(frames), maxlen=0)


def _plain(value: str | None) -> str:
    try:
        return "not given" if value is None else f"{float(value):.5g}"
    except ValueError:
        return repr(value)


def smearing_of(frame: Labelled) -> Smearing:
    """Return the smearing that a frame states. Its energy must be the free energy."""
    temperature_K, minus_ts_eV, sigma0_eV = (
        _number(frame, key) for key in ("electronic_temperature_K", "minus_ts_eV", SIGMA0_KEY)
    )
    if minus_ts_eV is None and sigma0_eV is not None and frame.energy_eV is not None:
        # With Fermi-Dirac smearing, programs extrapolate to E − TS/2.
        minus_ts_eV = 2 * (frame.energy_eV - sigma0_eV)
    return Smearing(temperature_K, minus_ts_eV, sigma0_eV)


def _number(frame: Labelled, key: str) -> float | None:
    with suppress(ValueError):
        if abs(number := float(frame.key(key) or "")) < float("inf"):
            return number
    return None
