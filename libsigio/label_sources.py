"""Who labelled a frame, and how. Energies from different sources must not be pooled unasked."""

from collections import deque
from collections.abc import Iterable, Iterator

from .errors import InputError
from .labelled import Labelled, Unusable

_KEYS = ("labelled_by", "energy_kind", "electronic_temperature_K", "state")


def label_source(frame: Labelled) -> dict[str, str]:
    info = {key.lower(): value for key, value in frame.info.items()}
    # A copy of a potential under another name is the same source.
    if "potential_identity" in info:
        info["labelled_by"] = info["potential_identity"]
    # Only our own frames mean the DMFT settings by it; in others it may be "liquid".
    if not info.get("format", "").startswith("dmft-labels/"):
        info.pop("state", None)
    return {key: _plain(info.get(key.lower())) for key in _KEYS}


def of_one_source(frames: Iterable[Labelled | Unusable]) -> Iterator[Labelled | Unusable]:
    """Pass the frames on, and raise InputError at the first whose labels have another source."""
    first = None
    for frame in frames:
        if isinstance(frame, Labelled) and (frame.energy_eV is not None or frame.forces_eV_per_A is not None):
            source = label_source(frame)
            where, expected = first = first or (frame.where, source)
            if key := next((key for key in _KEYS if source[key] != expected[key]), None):
                cause = f"its {key} is {source[key]}, and that of {where} is {expected[key]}"
                remedy = (
                    "Give frames of one source, or pass --pool if their energies share one zero and method"
                )
                raise InputError(frame.where, cause, remedy)
        yield frame


def check_one_source(frames: Iterable[Labelled]) -> None:
    deque(of_one_source(frames), maxlen=0)


def _plain(value: str | None) -> str:
    try:
        return "not given" if value is None else f"{float(value):.5g}"
    except ValueError:
        return repr(value)
