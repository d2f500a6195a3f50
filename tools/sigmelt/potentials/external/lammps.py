"""A force field in LAMMPS as an ASE calculator. The instance and its neighbour lists are kept alive."""

import ctypes
import re
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from importlib import import_module, metadata
from typing import Any

import numpy as np
from ase import Atoms, units

from libsigio.errors import InputError
from libsigio.storage.files import only_data_on_stdout
from libsigio.units import Floats, Ints
from sigmelt.numerics.jit import kernel

from ..cell_list import determinant
from ..engine import WholeCalculator, check_finite, types_of
from .force_field import Command, ForceField

_OLDEST_VERSION = 20250722
_ENERGY_UNIT_EV = {"metal": 1.0, "real": units.kcal / units.mol}
# In Å, unless the file has a `neighbor`. LAMMPS's 2 Å makes a step of a hot metal slower.
_SKIN_A = 1.0
# Beyond this strain LAMMPS is set up again, which chooses its k-space grid for the new cell.
_MOST_STRAIN = 0.03
# A structure in which an atom has moved further is not the next of a trajectory.
_LONGEST_MOVE_A = 1.0
# A smaller tilt is what rounding leaves of a right angle.
_ROUNDING_A = 1e-10
# The net charge over the sum of all magnitudes. Thirds that are written to three decimals leave this.
_NEUTRAL = 1e-3
# A barostat of infinite mass on no atoms. It moves nothing, but LAMMPS now expects the box to change: it
# allows for that when it checks its neighbour lists, and renews the k-space coefficients at each step.
_FOLLOW_THE_BOX = (
    "fix sigmelt sigmelt_none nph aniso 0 0 1e30 ptemp 1 pchain 0 mtk no dilate sigmelt_none flip no"
    " fixedpoint 0 0 0"
)
_AFTER_THE_FILE = [
    "mass * 1",
    "neigh_modify every 1 delay 0 check yes one 10000 page 100000",
    "group sigmelt_none empty",
    _FOLLOW_THE_BOX,
    "compute sigmelt all pressure NULL virial",
    "thermo_style custom step c_sigmelt[1]",
]
# From LAMMPS's xx yy zz xy xz yz.
_TENSOR = np.array([[0, 3, 4], [3, 1, 5], [4, 5, 2]])


def new_instance() -> Any:
    """Return a silent LAMMPS, from the wheel or from the user's own build."""
    # The wheel's library needs the one in the mpich wheel, and does not say where that is.
    with suppress(metadata.PackageNotFoundError, OSError):
        if any("liblammps" in file.name for file in metadata.files("lammps") or []):
            for file in metadata.files("mpich") or []:
                if re.fullmatch(r"libmpi\.(so\.12|12\.dylib)", file.name):
                    ctypes.CDLL(str(file.locate()), ctypes.RTLD_GLOBAL)
    try:
        instance = import_module("lammps").lammps(cmdargs=["-screen", "none", "-log", "none", "-nocite"])
    except (ImportError, OSError) as error:
        remedy = "Run pip install 'sigmelt[lammps]', or install the Python module of your own build"
        raise InputError("--potential", f"LAMMPS cannot be loaded ({error})", remedy) from None
    if instance.version() < _OLDEST_VERSION:
        cause = f"this LAMMPS is of {instance.version()}, and that of {_OLDEST_VERSION} or later is needed"
        raise InputError("--potential", cause, "Build a newer one, or run pip install 'sigmelt[lammps]'")
    if instance.extract_setting("world_size") > 1:
        cause = "LAMMPS was started on several MPI ranks, and sigmelt runs it on one"
        raise InputError("--potential", cause, "Start the command without mpirun, or with srun --mpi=none")
    return instance


@contextmanager
def _reported(where: str, remedy: str) -> Iterator[None]:
    """LAMMPS raises its messages as plain exceptions, with its source line and the input after them."""
    try:
        yield
    except Exception as error:
        if type(error).__name__ not in ("Exception", "MPIAbortException"):
            raise
        message = re.sub(
            r"^'?ERROR[^:]*: |(For more information|\(\S+:\d+\)).*", "", str(error), flags=re.DOTALL
        )
        raise InputError(where, f"LAMMPS says: {' '.join(message.split()).rstrip('.')}", remedy) from None


def _orientation(cell_A: Floats) -> tuple[Floats, Floats]:
    """Return whole numbers and a rotation, (3, 3) each: `basis @ cell_A @ rotation` is a box of LAMMPS.

    That is lower triangular, and no tilt exceeds half an edge.
    """
    rotation, upper = np.linalg.qr(cell_A.T)
    rotation *= np.sign(upper.diagonal())
    basis = np.eye(3)
    for row, by in ((2, 1), (2, 0), (1, 0)):
        box_A = basis @ cell_A @ rotation
        basis[row] -= np.round(box_A[row, by] / box_A[by, by]) * basis[by]
    return basis, rotation


class _Instance:
    """LAMMPS with the force field read. Its box is triclinic or not for good, as k-space solvers ask."""

    def __init__(self, field: ForceField, triclinic: bool, n_atoms: int = 0) -> None:
        self.field = field
        self._views: dict[tuple[str, int], Any] = {}
        with only_data_on_stdout(), chdir(field.folder):
            self.lammps = lammps = new_instance()
            self._obey(field.early)
            n_types = len(field.elements)
            shape = "prism 0 99 0 99 0 99 0 0 0" if triclinic else "block 0 99 0 99 0 99"
            lammps.commands_list([f"units {field.units}", "atom_style charge", "atom_modify map array"])
            lammps.commands_list([f"region sigmelt {shape}", f"create_box {n_types} sigmelt"])
            lammps.command(f"neighbor {_SKIN_A} bin")
            # The file acts on atoms of each type, which shows the type's charge and groups.
            types = np.resize(np.arange(1, n_types + 1), max(n_types, n_atoms)).tolist()
            lammps.create_atoms(len(types), None, types, np.linspace(0, 90, 3 * len(types)).tolist())
            # A fix that equilibrates charges starts from all of this array, also where there is no atom yet.
            lammps.numpy.extract_atom("q", nelem=lammps.extract_setting("nmax"))[:] = 0
            self._obey(field.commands)
            self.charges = self._array("q")[:n_types].copy()
            self._groups = self._array("mask")[:n_types].copy()
            with _reported(str(field.path), "Correct the file"):
                lammps.commands_list(_AFTER_THE_FILE)
            # What compiled code has printed is still in its buffer.
            ctypes.CDLL(None).fflush(None)
        self._pressure_unit_eV_per_A3 = _ENERGY_UNIT_EV[field.units] / lammps.extract_global("nktv2p")
        lammps.lib.lammps_extract_global.restype = ctypes.POINTER(lammps.c_bigint)
        self._n_atoms = lammps.lib.lammps_extract_global(lammps.lmp, b"natoms")

    def _obey(self, commands: list[Command]) -> None:
        remedy = f"Correct the command. Files are looked for in {self.field.folder}"
        for where, words in commands:
            with _reported(where, remedy):
                self.lammps.command(" ".join(words))

    def _array(self, name: str) -> Any:
        """A view is slow to make. It lasts until the atoms are replaced, or LAMMPS enlarges its arrays."""
        key = name, self.lammps.extract_setting("nmax")
        if key not in self._views:
            self._views[key] = self.lammps.numpy.extract_atom(name)
        return self._views[key]

    def _set_box(self, box_A: Floats) -> None:
        """The box is centred on the origin, where its changes move the atoms least."""
        low_A = -box_A.sum(axis=0) / 2
        # LAMMPS takes a new box only while it counts no atoms, for fear that they would not follow.
        n_atoms = self._n_atoms[0]
        self._n_atoms[0] = 0
        self.lammps.reset_box(low_A, low_A + box_A.diagonal(), box_A[1, 0], box_A[2, 1], box_A[2, 0])
        self._n_atoms[0] = n_atoms
        self._box_A = box_A

    def set_up(self, types: Ints, box_A: Floats, positions_A: Floats) -> None:
        """Compute a new structure. The result does not depend on those before."""
        lammps = self.lammps
        n_atoms = len(types)
        lammps.commands_list(["delete_atoms group all compress no", "reset_timestep 0"])
        self._set_box(box_A)
        lammps.create_atoms(n_atoms, range(1, n_atoms + 1), (types + 1).tolist(), [0.0] * (3 * n_atoms))
        self._views.clear()
        self._array("q")[:n_atoms] = self.charges[types]
        self._array("mask")[:n_atoms] = self._groups[types]
        self._move(positions_A)
        lammps.command("run 0 post no")
        self._n_steps = 0

    def step(self, box_A: Floats, positions_A: Floats, with_energy: bool) -> bool:
        """Compute the same atoms in new places, unless one has jumped. LAMMPS renews its lists as needed."""
        if (box_A != self._box_A).any():
            self._set_box(box_A)
        if self._move(positions_A) > _LONGEST_MOVE_A:
            return False
        self._n_steps += 1
        if with_energy:
            self.lammps.addstep_compute_all(self._n_steps)
        self.lammps.command("run 1 pre no post no")
        return True

    def _move(self, positions_A: Floats) -> float:
        return _place(positions_A, self._box_A, self._array("id"), self._array("x"))

    def results(self, with_energy: bool) -> tuple[float, Floats, Floats]:
        """Return the energy in eV or 0, the forces in eV/Å, (n_atoms, 3), and the stress in eV/Å³, (3, 3)."""
        unit_eV = _ENERGY_UNIT_EV[self.field.units]
        forces = np.empty((self._n_atoms[0], 3))
        _gather(self._array("f"), self._array("id"), unit_eV, forces)
        pressures = np.array(self.lammps.extract_compute("sigmelt", 0, 1)[:6])
        stress = -self._pressure_unit_eV_per_A3 * pressures[_TENSOR]
        energy = self.lammps.extract_compute("thermo_pe", 0, 0) if with_energy else 0.0
        return unit_eV * energy, forces, stress


class LammpsCalculator(WholeCalculator):
    """The energy, forces and stress of a force field, for cells that are periodic in three directions."""

    implemented_properties = ["energy", "free_energy", "forces", "stress"]  # noqa: RUF012
    # LAMMPS takes a tenth longer if it sums the energy too, so an integrator asks once in so many steps.
    energy_interval = 6

    def __init__(self, field: ForceField) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.field = field
        self.elements = tuple(element or "NULL" for element in field.elements)
        # By whether the box is triclinic. A fault of the file shows now.
        self._instances = {False: _Instance(field, triclinic=False)}

    def reset(self) -> None:
        """Also forget the lists, whose order of summing decides the last digits of what follows."""
        super().reset()  # type: ignore[no-untyped-call]
        self._numbers = None

    def _results(self, atoms: Atoms) -> dict[str, Any]:
        if not (atoms.pbc.all() and determinant(atoms.cell.array)):
            remedy = 'Give it a cell, with vacuum if need be, and pbc="T T T"'
            raise InputError("structure", "it is not periodic in three directions", remedy)
        energy_eV, forces, stress = self._computed(atoms, with_energy=True)
        voigt = stress.take([0, 4, 8, 5, 2, 1])
        return {"energy": energy_eV, "free_energy": energy_eV, "forces": forces, "stress": voigt}

    def after_step(self, atoms: Atoms, with_energy: bool) -> tuple[float, Floats, Floats]:
        """Return the energy in eV or 0, the forces in eV/Å and the virial in eV, without ASE's interface."""
        self.atoms = None
        self.results = {}
        energy_eV, forces, stress = self._computed(atoms, with_energy)
        return energy_eV, forces, -abs(determinant(atoms.cell.array)) * stress

    def _computed(self, atoms: Atoms, with_energy: bool) -> tuple[float, Floats, Floats]:
        if not np.isfinite(atoms.positions.sum() + atoms.cell.array.sum()):
            raise InputError("structure", "a position is not finite", "Check the structure")
        try:
            with _reported("structure", f"Check {self.field.path}, and the structure"):
                if not self._stepped(atoms, with_energy):
                    self._set_up(atoms)
                energy_eV, forces, stress = self._instances[self._triclinic].results(with_energy)
        except InputError:
            # LAMMPS may have been left in any state.
            self._instances.clear()
            self._numbers = None
            raise
        check_finite(energy_eV + float(stress.sum()))
        if (back := self._rotation) is not None:
            forces = forces @ back.T
            stress = back @ stress @ back.T
        return energy_eV, forces, stress

    def _turned(self, vectors: Floats) -> Floats:
        return vectors if self._rotation is None else vectors @ self._rotation

    def _stepped(self, atoms: Atoms, with_energy: bool) -> bool:
        """Take a step if these are the last atoms, in a cell of the same kind and about the same size."""
        if self._numbers is None or not np.array_equal(atoms.numbers, self._numbers):
            return False
        box_A = self._turned(self._basis @ atoms.cell.array)
        kept_A = box_A * self._free
        strained = abs(box_A - self._first_box_A) > _MOST_STRAIN * self._first_box_A.diagonal()
        if strained.any() or abs(box_A - kept_A).max() > _ROUNDING_A:
            return False
        return self._instances[self._triclinic].step(kept_A, self._turned(atoms.positions), with_energy)

    def _set_up(self, atoms: Atoms) -> None:
        types = types_of(atoms.numbers, self.elements)
        self._basis, rotation = _orientation(atoms.cell.array)
        self._rotation = None if (rotation == np.eye(3)).all() else rotation
        box_A = self._turned(self._basis @ atoms.cell.array)
        self._triclinic = bool(abs(np.tril(box_A, -1)).max() > _ROUNDING_A)
        self._free = np.tri(3) if self._triclinic else np.eye(3)
        self._first_box_A = box_A * self._free
        if self.field.has_state or self._triclinic not in self._instances:
            self._instances[self._triclinic] = _Instance(self.field, self._triclinic, len(atoms))
        instance = self._instances[self._triclinic]
        charges = instance.charges[types]
        if abs(charges.mean()) > _NEUTRAL * abs(charges).mean():
            cause = f"its charges add up to {charges.sum():.4g} e, and a periodic cell must be neutral"
            raise InputError(
                "structure", cause, f"Check the composition, and the charges in {self.field.path}"
            )
        instance.set_up(types, self._first_box_A, self._turned(atoms.positions))
        self._numbers = atoms.numbers.copy()


@kernel
def _place(positions: Floats, box: Floats, ids: Ints, theirs: Floats) -> float:
    """Move each of LAMMPS's atoms to the nearest image of its new position, and return the longest move."""
    longest = 0.0
    for row in range(len(positions)):
        atom = ids[row] - 1
        x, y, z = positions[atom, 0], positions[atom, 1], positions[atom, 2]
        c = np.rint((z - theirs[row, 2]) / box[2, 2])
        b = np.rint((y - c * box[2, 1] - theirs[row, 1]) / box[1, 1])
        a = np.rint((x - c * box[2, 0] - b * box[1, 0] - theirs[row, 0]) / box[0, 0])
        x -= c * box[2, 0] + b * box[1, 0] + a * box[0, 0]
        y -= c * box[2, 1] + b * box[1, 1]
        z -= c * box[2, 2]
        longest = max(longest, abs(x - theirs[row, 0]), abs(y - theirs[row, 1]), abs(z - theirs[row, 2]))
        theirs[row, 0] = x
        theirs[row, 1] = y
        theirs[row, 2] = z
    return longest


@kernel
def _gather(theirs: Floats, ids: Ints, factor: float, ours: Floats) -> None:
    """Copy LAMMPS's rows, which it sorts in space, into the atoms' order."""
    for row in range(len(ours)):
        for k in range(3):
            ours[ids[row] - 1, k] = factor * theirs[row, k]
