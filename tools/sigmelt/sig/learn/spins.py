"""The magnetic order that a model is given: +1 (up), -1 (down) or 0 (no moment) for each atom."""

import io
from contextlib import suppress
from pathlib import Path

import numpy as np

from libsigio.codes.registry import code_of, template_target
from libsigio.errors import InputError
from libsigio.formats import extxyz
from libsigio.formats.sigma import LEAST_SPLITTING_EV, Block, splittings_eV
from libsigio.frames import Frame
from libsigio.reading.raw_frames import RawFrame, words_of
from libsigio.units import Floats

type Spins = dict[int, int]  # +1 or -1 by atom. One that is absent has no moment.

# The per-atom columns of extended XYZ that hold moments, in the order in which they are preferred.
_COLUMNS = ("initial_magmoms", "magmoms", "magnetic_moments", "magmom")
# In Bohr magnetons. It splits a 3d level by about `LEAST_SPLITTING_EV`.
_LEAST_MOMENT = 0.05
# Moments count as collinear within about 10° of one axis.
_LEAST_COSINE = 0.985


def spins_of_sigma(static_eV: Floats, blocks: list[Block]) -> Spins:
    """Return the order that a self-energy shows, from its static part, of shape (n_components,)."""
    found_eV = splittings_eV(static_eV, blocks)
    return {atom: int(np.sign(eV)) for atom, eV in found_eV.items() if abs(eV) > LEAST_SPLITTING_EV}


class MagneticOrder:
    """Call it with a frame to get its spins: those of its own moments, or else those of the run `like`."""

    def __init__(self, like: Path | None = None) -> None:
        self.like = like
        self._by_symbols: dict[tuple[str, ...], Spins] = {}

    def __call__(self, frame: Frame) -> Spins:
        spins = _spins_of_frame(frame)
        if not spins and self.like:
            if (symbols := tuple(frame.structure.symbols)) not in self._by_symbols:
                self._by_symbols[symbols] = _spins_of_run(self.like, frame)
            spins = self._by_symbols[symbols]
        if not spins:
            cause = "the model is spin-polarised, and nothing gives the directions of this structure's spins"
            remedy = "Add a column initial_magmoms, or give --like an input that sets them"
            raise InputError(frame.where, cause, remedy)
        return spins


def _spins_of_frame(frame: Frame) -> Spins:
    raw = next(extxyz.parse(io.StringIO(frame.text), frame.source), None)
    entries = raw.columns if isinstance(raw, RawFrame) else {}
    columns = {extxyz.column_name(entry).lower(): column for entry, column in entries.items()}
    for name in filter(columns.__contains__, _COLUMNS):
        try:
            moments = np.array(words_of(columns[name]), float)
        except ValueError:
            moments = np.full((1, 1), np.nan)
        if not np.isfinite(moments).all():
            raise InputError(frame.where, f"{name} holds what is not a number", "Correct the frame")
        sizes = np.linalg.norm(moments, axis=1)
        if len(atoms := np.flatnonzero(sizes > _LEAST_MOMENT)):
            axis = moments[sizes.argmax()] / sizes.max()
            cosines = moments[atoms] @ (axis * np.sign(axis[abs(axis).argmax()])) / sizes[atoms]
            if abs(cosines).min() < _LEAST_COSINE:
                raise InputError(
                    frame.where, f"the moments in {name} are not collinear", "Give collinear ones"
                )
            return dict(zip(atoms.tolist(), np.sign(cosines).astype(int).tolist(), strict=True))
    return {}


def _spins_of_run(path: Path, frame: Frame) -> Spins:
    name, code = code_of(path)
    if name == "abinit" and path.suffix in (".abi", ".in"):
        # No folder can be under a file, so none is mistaken for an earlier run.
        return dict(template_target(path, frame.structure, path / "run").spins)
    structure = code.read_setup(path).structure
    if not structure or structure.symbols != frame.structure.symbols:
        cause = f"its atoms are not those of {path} in the same order, so that run's spins do not apply"
        raise InputError(frame.where, cause, "Add a column initial_magmoms to the structure")
    with suppress(InputError):  # a run that has started is no target, and its self-energy shows the order
        if spins := code.read_target(path if path.is_dir() else path.parent).spins:
            return dict(spins)
    found = code.read_sigma(path)
    return spins_of_sigma(found.sigma_eV[:, -1].real, found.setup.blocks)
