"""Dynamics in named legs that survive a kill.

A protocol is plain code that advances legs block by block. On resuming it runs again from its start, and
each leg hands back its stored blocks before it computes new ones.
"""

import math
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple, Self

import numpy as np

from libsigio.errors import Exit, InputError
from libsigio.storage.checkpoints import Checkpoint, read_checkpoint, write_checkpoint
from libsigio.units import BOLTZMANN_EV_PER_K
from sigmelt.potentials.labelling import failures_as_errors

from .cells import Cell
from .dynamics import Conditions, Means, Pace, State, advance
from .material import Material, NoResult, attached
from .order import bond_order

# Stored blocks are replayed through the protocol, so a change to any stage needs a new version.
FORMAT = "md-checkpoint/1"
# In radians of the material's vibration.
BLOCK, LONGEST_STEP, _PISTON = 10.0, 0.2, 40.0
_SAVE_EVERY_S = 20


class Block(NamedTuple):
    """A block's averages, with energies per atom. `columns` fills the fields with arrays."""

    temperature_K: Any
    potential_eV: Any
    conserved_eV: Any
    gain_eV: Any
    frequency_per_fs: Any
    pressures_GPa: Any  # (3,)
    extents_A: Any  # (3,)
    volume_A3: Any
    # The share of the atoms that is solid, and the share of the solid that is not the material's crystal.
    solid: Any
    foreign: Any
    # Mean square displacement since the leg's start, over (V/N)^(2/3).
    wandered: Any


def columns(blocks: Sequence[Block]) -> Block:
    return Block(*map(np.array, zip(*blocks, strict=True)))


class Stopped(BaseException):
    """A signal asked for a stop. It is no Exception, so that no calculator can swallow it."""


@dataclass
class Log:
    state: State
    blocks: list[Block] = field(default_factory=list)
    # By the number of blocks done.
    kept: dict[int, Cell] = field(default_factory=dict)


@dataclass(frozen=True)
class _Saved(Checkpoint):
    traits: list[float]
    logs: dict[str, Log]


class Storage:
    """The legs of one run. The checkpoint of a run with another identity is refused at once."""

    def __init__(self, path: Path | None = None, identity: Mapping[str, object] = {}) -> None:
        self.path = path
        self._identity = {name: str(value) for name, value in identity.items()}
        saved = read_checkpoint(path, FORMAT, _Saved, self._identity) if path and path.exists() else None
        self.logs, self._traits = (saved.logs, saved.traits) if saved else ({}, [])

    def claim(self, material: Material) -> None:
        """A factory keeps its name when its code or its weights change, but its crystal does not."""
        traits = [material.crystal.spacing_A, material.frequency_per_fs, material.lindemann_K]
        if self.path and self._traits and not np.allclose(traits, self._traits, rtol=1e-4, atol=0):
            cause = "it is of a run whose potential gave other forces"
            raise InputError(self.path, cause, "Restore the potential, or delete this file to start again")
        self._traits = self._traits or traits

    def save(self) -> None:
        if self.path:
            write_checkpoint(self.path, FORMAT, _Saved(self._identity, self._traits, self.logs))


class Lab:
    def __init__(
        self,
        material: Material,
        seed: int,
        storage: Storage | None = None,
        stop: Event | None = None,
        tell: Callable[[str], None] = lambda _: None,
        step_fs: float | None = None,
    ) -> None:
        self.material = material
        self.seed = seed
        self.step_fs = step_fs
        self.block_fs = float(f"{BLOCK / material.frequency_per_fs:.2g}")
        self.crystal_order = bond_order(material.crystal)
        self._storage = storage or Storage()
        self._stop = stop or Event()
        self._tell = tell
        self._storage.claim(material)
        self.logs = self._storage.logs
        self._saved_at = self._told_at = time.monotonic()
        self._news: str | None = None
        # Of the last block that was computed.
        self.seconds_per_atom = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """However the protocol ends, its finished blocks are kept."""
        self.save()
        if kind is Stopped:
            self._tell("stopped; the same command resumes" if self._storage.path else "stopped")
            raise SystemExit(Exit.RESUMABLE)

    def steps_of(self, step_fs: float) -> int:
        """Return the steps in a block. They are shortened to fit it."""
        return math.ceil(self.block_fs / step_fs - 1e-6)

    def leg(self, name: str, start: State | Cell) -> Leg:
        state = start if isinstance(start, State) else State.at_rest(start)
        return Leg(self, name, self.logs.setdefault(name, Log(state)), state.cell)

    def save(self) -> None:
        self._storage.save()
        self._saved_at = time.monotonic()

    def announce(self, message: str) -> None:
        """Name the next stage. It is told only if there is some of it left to compute."""
        self._news = message

    def report(self, message: str, blocks_left: float, n_atoms: int, every_s: float = 30) -> None:
        if self.seconds_per_atom and time.monotonic() - self._told_at > every_s:
            minutes = blocks_left * n_atoms * self.seconds_per_atom / 60
            self._tell(f"{message}; about {max(minutes, 1):.0f} min left")
            self._told_at = time.monotonic()

    def before_step(self) -> None:
        if self._stop.is_set():
            raise Stopped
        if self._news:
            self._tell(self._news)
            self._news = None
            self._told_at = time.monotonic()
        if time.monotonic() - self._saved_at > _SAVE_EVERY_S:
            self.save()


class Leg:
    def __init__(self, lab: Lab, name: str, log: Log, start: Cell) -> None:
        self.lab = lab
        self.name = name
        self.log = log
        self.start = start
        self.blocks: list[Block] = []

    @property
    def state(self) -> State:
        """After the last block that was ever computed."""
        return self.log.state

    def advance(self, conditions: Conditions, keep: bool = False) -> Block:
        """With `keep`, the cell at the block's end stays in `log.kept`."""
        if len(self.blocks) == len(self.log.blocks):
            started = time.monotonic()
            state, means = self._compute(conditions)
            self.log.blocks.append(self._described(state.cell, means))
            self.log.state = state
            if keep:
                self.log.kept[len(self.log.blocks)] = self.state.cell
            self.lab.seconds_per_atom = (time.monotonic() - started) / len(self.start)
        self.blocks.append(self.log.blocks[len(self.blocks)])
        return self.blocks[-1]

    def run(self, conditions: Conditions, count: int) -> Block:
        """Return the columns of `count` more blocks."""
        return columns([self.advance(conditions) for _ in range(count)])

    def _pace(self, conditions: Conditions) -> Pace:
        lab = self.lab
        material = self.lab.material
        # Heat stiffens the vibrations, and the last block's may be too slow for this one.
        frequency = max([material.frequency_per_fs, *(block.frequency_per_fs for block in self.blocks[-1:])])
        step_fs = conditions.step_fs or min(lab.step_fs or math.inf, 0.75 * LONGEST_STEP / frequency)
        piston_eV_fs2 = BOLTZMANN_EV_PER_K * material.lindemann_K * (_PISTON / material.frequency_per_fs) ** 2
        steps = lab.steps_of(step_fs)
        return Pace(steps, lab.block_fs / steps, lab.block_fs, piston_eV_fs2)

    def _compute(self, conditions: Conditions) -> tuple[State, Means]:
        lab = self.lab
        material = self.lab.material
        rng = np.random.default_rng([lab.seed, zlib.crc32(self.name.encode()), len(self.blocks)])
        atoms = attached(self.state.cell, material.element, material.calculator)
        hottest_K = 10 * max(material.lindemann_K, conditions.temperature_K or 0)
        fastest = 6 * np.sqrt(atoms.get_masses()[0] * BOLTZMANN_EV_PER_K * hottest_K)

        def each_step() -> None:
            lab.before_step()
            swelling = atoms.cell.array.diagonal().prod() / len(atoms) / material.crystal.volume_A3_per_atom
            if swelling > 3 and conditions.piston.value:
                raise NoResult("no_coexistence", "the material evaporates at this pressure")
            if not (swelling > 0.5 and abs(atoms.arrays["momenta"]).max() < fastest):
                at = f" at {conditions.temperature_K:.0f} K" if conditions.temperature_K else ""
                cause = "the potential has a hole there, or the time step is too long"
                raise NoResult("unstable", f"the dynamics blew up in the stage {self.name!r}{at}: {cause}")

        with failures_as_errors(material.calculator, "--potential", NoResult):
            return advance(atoms, self.state, conditions, self._pace(conditions), rng, each_step)

    def _described(self, cell: Cell, means: Means) -> Block:
        order = bond_order(means.cell)
        moves_A = cell.stretched(self.start.extents_A / cell.extents_A).positions_A - self.start.positions_A
        return Block(
            float(means.temperature_K),
            float(means.potential_eV),
            float(means.conserved_eV),
            float(means.gain_eV),
            float(means.frequency_per_fs),
            means.pressures_GPa.tolist(),
            means.cell.extents_A.tolist(),
            means.cell.volume_A3_per_atom,
            float(order.is_solid.mean()),
            order.foreign_share(self.lab.crystal_order),
            float((moves_A**2).sum(axis=1).mean() / self.start.spacing_A**2),
        )
