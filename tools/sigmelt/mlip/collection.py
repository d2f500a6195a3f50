"""The work of mlip-collect: from sources to frames that all say the same things in the same way."""

from collections.abc import Iterator, Sequence

from libsigio import cli
from libsigio.labelled import (
    UNKNOWN_KIND,
    LabelKeys,
    Labelled,
    Unusable,
    format_labelled,
    read_each,
)
from libsigio.reading.label_keys import SIGMA0_KEY
from libsigio.version import VERSION

FORMAT = "labelled-frames/1"


def gather(sources: Sequence[str], keys: LabelKeys, tally: cli.Tally) -> tuple[list[Labelled], bool]:
    """Return the frames that have labels, and whether every source could be read to its end."""
    frames = []
    is_whole = True
    for frame in cli.progress(read_each(sources, keys, tally.fail), "frame"):
        if isinstance(frame, Labelled) and frame.has_energy_or_forces:
            frames.append(frame)
        elif isinstance(frame, Labelled):
            cli.say(f"set aside {frame.where}: {frame.flaw or 'it has neither an energy nor forces'}")
        elif frame.damaged:
            tally.fail(frame.error)
        else:
            cli.say(f"set aside {frame.error.where}: {frame.error.cause}")
        is_whole &= not (isinstance(frame, Unusable) and frame.ends_file)
    tally.good = len(frames)
    return frames, is_whole


def formatted(frames: Sequence[Labelled]) -> Iterator[str]:
    """Yield each frame as extended XYZ."""
    # ASE gives every calculator a free energy, which tells of smearing only where some frame's differs.
    smeared = {frame.source.rpartition(":")[0] for frame in frames if SIGMA0_KEY in frame.info}
    for frame in frames:
        is_named_free = "free" in (frame.energy_key or "").lower()
        is_smeared = is_named_free and frame.source.rpartition(":")[0] in smeared
        kind = frame.key("energy_kind") or ("smeared" if is_smeared else UNKNOWN_KIND)
        keys = {
            "free_energy": frame.energy_eV if is_named_free or kind in ("free", "smeared") else None,
            "energy_kind": kind,
            "source": frame.key("source") or frame.source,
            "structure_hash": frame.structure_hash,
            "format": frame.key("format") or FORMAT,
            "collected_by": f"mlip-collect {VERSION}",
        }
        yield format_labelled(frame, keys)
