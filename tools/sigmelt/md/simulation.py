"""A simulation in named stages, with a checkpoint that survives a kill.

A protocol is plain code that advances stages block by block. On resuming it runs again from its start, and
each stage hands back its stored blocks before it computes new ones. A stage's name seeds its random numbers.
"""

import math
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple, Self

import numpy as np

from libsigio.errors import Exit, InputError
from libsigio.storage.checkpoints import Checkpoint, read_checkpoint, write_checkpoint
from libsigio.units import BOLTZMANN_EV_PER_K
from sigmelt.potentials.labelling import failures_as_errors

from .cells import Cell, slowest_msd
from .dynamics import Averages, Conditions, State, Timing, advance
from .material import Material, NoResult, atoms_with
from .similarity import CrystalOrder
from .verlet import Observed

# Stored blocks are replayed through the protocol, so a change to any stage needs a new release number.
FORMAT = "md-checkpoint/1"
# Times, in 1/ω of the Einstein frequency. A block is also the thermostat's damping time, and spans more than
# one vibration, so that its mean positions show the lattice.
BLOCK = 10.0
LONGEST_STEP = 0.2
BAROSTAT_TIME = 40.0
# On that step, where no drift was measured. Heat stiffens the vibrations, and the last block's may be slower.
_STEP_MARGIN = 0.75
# Volumes over the static crystal's, beyond which the material has evaporated or collapsed.
_EVAPORATED = 3
_COLLAPSED = 0.5
_SAVE_EVERY_S = 20
_TELL_EVERY_S = 30


class Block(NamedTuple):
    """A block's averages, with energies per atom. `columns` fills the fields with arrays."""

    temperature_K: Any
    potential_eV: Any
    conserved_eV: Any
    drift_eV: Any
    frequency_per_fs: Any
    pressures_GPa: Any  # (3,)
    extents_A: Any  # (3,)
    volume_A3: Any  # per atom
    # Of the atoms; and of the solid, the part that is not the material's crystal.
    solid_fraction: Any
    foreign_fraction: Any
    # The slowest element's mean square displacement since the stage's start, over (V/N)^(2/3).
    msd: Any
    # Antisites, over those of a random alloy: in the solid, and in what has frozen since the stage's start.
    disorder: Any
    new_disorder: Any
    n_new: Any  # the atoms of that
    # Clear of the interfaces: the liquid's atoms of each element, and its Warren-Cowley parameter.
    liquid_counts: Any  # (n_elements,)
    liquid_clustering: Any


def columns(blocks: Sequence[Block]) -> Block:
    """Return the blocks as one, whose fields are arrays of shape (n_blocks,) or (n_blocks, n)."""
    return Block(*map(np.array, zip(*blocks, strict=True)))


class Stopped(BaseException):
    """A signal asked for a stop. It is no Exception, so that no calculator can swallow it."""


@dataclass
class Log:
    """All that a checkpoint holds of one stage: its last state, its blocks, and the frames that were kept."""

    state: State
    blocks: list[Block] = field(default_factory=list)
    # By the number of blocks done.
    kept: dict[int, Cell] = field(default_factory=dict)


@dataclass(frozen=True)
class _Saved(Checkpoint):
    traits: list[float]
    logs: dict[str, Log]


class Storage:
    """The stages of one run. The checkpoint of a run with another identity is refused at once."""

    def __init__(self, path: Path | None = None, identity: Mapping[str, object] = {}) -> None:
        self.path = path
        self._identity = {name: str(value) for name, value in identity.items()}
        saved = read_checkpoint(path, FORMAT, _Saved, self._identity) if path and path.exists() else None
        self.logs, self._traits = (saved.logs, saved.traits) if saved else ({}, [])

    def claim(self, material: Material) -> None:
        """Raise InputError if the checkpoint is of another material.

        A factory keeps its name when its code or its weights change, but its crystal changes.
        """
        traits = [material.crystal.spacing_A, material.frequency_per_fs, material.lindemann_K]
        if self.path and self._traits and not np.allclose(traits, self._traits, rtol=1e-4, atol=0):
            cause = "it is of a run whose potential gave other forces"
            raise InputError(self.path, cause, "Restore the potential, or delete this file to start again")
        self._traits = self._traits or traits

    def save(self) -> None:
        """Write the checkpoint, if there is a path for it."""
        if self.path:
            write_checkpoint(self.path, FORMAT, _Saved(self._identity, self._traits, self.logs))


class Simulation:
    """The stages of one material's run, with its checkpoint, progress messages and stop signal.

    `step_fs` is the longest time step. As a context manager it saves on the way out, and exits after a stop.
    """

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
        self.block_ps = self.block_fs / 1000
        self.crystal_order = CrystalOrder(material.crystal)
        self._storage = storage or Storage()
        self._stop = stop or Event()
        self._tell = tell
        self._storage.claim(material)
        self.logs = self._storage.logs
        self._saved_at = self._told_at = time.monotonic()
        self._news: str | None = None
        self._progress = ""
        # The blocks that the present task should still take, times their atoms.
        self.work_left = 0.0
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

    def stage(self, name: str, start: State | Cell) -> Stage:
        """Return the stage of that name, with any blocks that the checkpoint has of it."""
        state = start if isinstance(start, State) else State.at_rest(start)
        return Stage(self, name, self.logs.setdefault(name, Log(state)), state.cell)

    def save(self) -> None:
        """Write the checkpoint now."""
        self._storage.save()
        self._saved_at = time.monotonic()

    def announce(self, message: str, blocks: float, n_atoms: int) -> None:
        """Name the next task, and its usual length. It is told only if some of it is left to compute."""
        self._news = message
        self.report(f"still {message}", blocks, n_atoms)

    def report(self, message: str, blocks_left: float, n_atoms: int) -> None:
        """Set the progress of the present task, which is told twice a minute with the time left."""
        self._progress = message
        self.work_left = blocks_left * n_atoms

    def _time_left(self) -> str:
        if self.work_left <= 0:
            return "this stage takes longer than usual"
        minutes = self.work_left * self.seconds_per_atom / 60
        return f"about {max(minutes, 1):.0f} min are left of this stage"

    def before_step(self) -> None:
        """Raise Stopped if a signal came. Else tell any news or progress, and save if that is due."""
        if self._stop.is_set():
            raise Stopped
        if self._news:
            self._tell(self._news)
            self._news = None
            self._told_at = time.monotonic()
        if self.seconds_per_atom and time.monotonic() - self._told_at > _TELL_EVERY_S:
            self._tell(f"{self._progress}; {self._time_left()}")
            self._told_at = time.monotonic()
        if time.monotonic() - self._saved_at > _SAVE_EVERY_S:
            self.save()


class Stage:
    """One continuous trajectory, advanced in blocks of steps. `blocks` are those handed out so far."""

    def __init__(self, simulation: Simulation, name: str, log: Log, start: Cell) -> None:
        self.simulation = simulation
        self.name = name
        self.log = log
        self.start = start
        self.blocks: list[Block] = []

    @property
    def state(self) -> State:
        """The state after the last block that was ever computed."""
        return self.log.state

    def advance(self, conditions: Conditions, keep: bool = False) -> Block:
        """Return the next block, stored or new. With `keep`, the cell at its end stays in `log.kept`."""
        if len(self.blocks) == len(self.log.blocks):
            started = time.monotonic()
            state, means = self._compute(conditions)
            self.log.blocks.append(self._described(state.cell, means))
            self.log.state = state
            if keep:
                self.log.kept[len(self.log.blocks)] = self.state.cell
            self.simulation.seconds_per_atom = (time.monotonic() - started) / len(self.start)
        self.simulation.work_left -= len(self.start)
        self.blocks.append(self.log.blocks[len(self.blocks)])
        return self.blocks[-1]

    def run(self, conditions: Conditions, count: int) -> Block:
        """Return the columns of `count` more blocks."""
        return columns([self.advance(conditions) for _ in range(count)])

    def _timing(self, conditions: Conditions) -> Timing:
        simulation = self.simulation
        material = simulation.material
        frequency = max([material.frequency_per_fs, *(block.frequency_per_fs for block in self.blocks[-1:])])
        longest_fs = min(simulation.step_fs or math.inf, _STEP_MARGIN * LONGEST_STEP / frequency)
        steps = simulation.steps_of(conditions.step_fs or longest_fs)
        barostat_fs = BAROSTAT_TIME / material.frequency_per_fs
        barostat_eV_fs2 = BOLTZMANN_EV_PER_K * material.lindemann_K * barostat_fs**2
        return Timing(steps, simulation.block_fs / steps, simulation.block_fs, barostat_eV_fs2)

    def _compute(self, conditions: Conditions) -> tuple[State, Averages]:
        simulation = self.simulation
        material = simulation.material
        rng = np.random.default_rng([simulation.seed, zlib.crc32(self.name.encode()), len(self.blocks)])
        atoms = atoms_with(self.state.cell, material.calculator)
        hottest_K = 10 * max(material.lindemann_K, conditions.temperature_K or 0)
        fastest = 6 * np.sqrt(atoms.get_masses().max() * BOLTZMANN_EV_PER_K * hottest_K)
        crystal_A3 = len(atoms) * material.crystal.volume_A3_per_atom

        def each_step(now: Observed) -> None:
            simulation.before_step()
            expansion = now.volume_A3 / crystal_A3
            if expansion > _EVAPORATED and conditions.barostat.value:
                raise NoResult("no_coexistence", "the material evaporates at this pressure")
            if not (expansion > _COLLAPSED and now.largest_momentum < fastest):
                at = f" at {conditions.temperature_K:.0f} K" if conditions.temperature_K else ""
                cause = "the potential is unphysical there, or the time step is too long"
                raise NoResult("unstable", f"the dynamics blew up in the stage {self.name!r}{at}: {cause}")

        with failures_as_errors(material.calculator, "--potential", NoResult):
            return advance(atoms, self.state, conditions, self._timing(conditions), rng, each_step)

    @cached_property
    def _was_liquid(self) -> np.ndarray:
        return self.simulation.crystal_order.of(self.start).inside_liquid

    def _described(self, cell: Cell, means: Averages) -> Block:
        phases = self.simulation.crystal_order.of(means.cell)
        kinds = cell.numbers == self.simulation.crystal_order.elements[:, None]
        is_new = phases.inside_solid & self._was_liquid
        counts = (kinds & phases.inside_liquid).sum(axis=1)
        return Block(
            float(means.temperature_K),
            float(means.potential_eV),
            float(means.conserved_eV),
            float(means.drift_eV),
            float(means.frequency_per_fs),
            means.pressures_GPa.tolist(),
            means.cell.extents_A.tolist(),
            means.cell.volume_A3_per_atom,
            float(phases.is_solid.mean()),
            phases.foreign_fraction,
            slowest_msd(self.start, cell),
            phases.disorder(phases.inside_solid),
            phases.disorder(is_new),
            int(is_new.sum()),
            counts.tolist(),
            phases.liquid_clustering,
        )
