"""A package as nequip itself runs it."""

import random
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.data import atomic_numbers
from nequip.integrations.ase import NequIPCalculator
from nequip.integrations.utils import basic_transforms
from nequip.model import ModelFromPackage, modify
from nequip.utils.global_state import set_global_state

from libsigio.cli import say
from libsigio.errors import InputError

from ..devices import chosen_device
from ..engine import types_of
from ..neighbours import check_apart

# By preference: the package to look for, and nequip's name for the change to the model.
_GPU_KERNELS = {
    "openequivariance": "enable_OpenEquivariance",
    "cuequivariance_torch": "enable_CuEquivariance",
}


@contextmanager
def nequip_state() -> Iterator[None]:
    """nequip makes float64 torch's default and reseeds every generator. Keep both from the caller."""
    dtype = torch.get_default_dtype()
    python = random.getstate()
    numpy = np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]), redirect_stdout(sys.stderr):
            set_global_state()
            torch.set_default_dtype(torch.float64)
            yield
    finally:
        torch.set_default_dtype(dtype)
        random.setstate(python)
        np.random.set_state(numpy)


def read_model(path: Path) -> Any:
    """Run the package's code, and return its model."""
    if not path.name.endswith(".nequip.zip"):
        remedy = "Give it that ending if nequip-package wrote it; a checkpoint or compiled model will not do"
        raise InputError(path, "it is a zip file, but its name does not end in .nequip.zip", remedy)
    try:
        with nequip_state(), warnings.catch_warnings(action="ignore"):
            models = list(ModelFromPackage(str(path)).values())
    except Exception as error:  # the package's own code fails with any type
        cause = f"it cannot be loaded as a NequIP package ({type(error).__name__}: {str(error)[:200]})"
        raise InputError(path, cause, "Copy it again, or make it with mlip-train or nequip-package") from None
    if len(models) != 1:
        raise InputError(path, f"it holds {len(models)} models", "Package the one that you mean by itself")
    if not (names := set(models[0].metadata["type_names"].split())) & atomic_numbers.keys():
        cause = f"its atom types are {', '.join(sorted(names))}, which are not chemical symbols"
        raise InputError(path, cause, "Name a module:factory that gives nequip's calculator a map of species")
    if hasattr(models[0].model, "do_derivatives"):
        models[0].model.do_derivatives = True
    return models[0].eval().requires_grad_(False)


def in_double_precision(model: Any) -> Any:
    """Change the model to float64, and return it."""
    for module in model.modules():
        for name in ("model_dtype", "_output_dtype"):
            if hasattr(module, name):
                setattr(module, name, torch.float64)
    return model.double()


class StockCalculator(NequIPCalculator):  # type: ignore[misc]
    """nequip's calculator, with our checks on the structure."""

    def __init__(self, model: Any, device: str = "cpu") -> None:
        self.elements = tuple(model.metadata["type_names"].split())
        self.cutoff_A = float(model.metadata["r_max"])
        with nequip_state():
            if chosen_device(device).type == "cuda":
                model = with_gpu_kernels(model)
            names = {name: name for name in self.elements if name in atomic_numbers}
            transforms = basic_transforms(model.metadata, self.cutoff_A, list(self.elements), names)
            super().__init__(model, device, transforms=transforms)

    def calculate(self, atoms: Atoms | None = None, *arguments: Any, **options: Any) -> None:
        """Check the elements and the distances, and fill `results` by nequip's own calculator."""
        atoms = self.atoms if atoms is None else atoms
        types_of(atoms.numbers, self.elements)
        check_apart(atoms.positions, atoms.cell.array, atoms.pbc)
        dtype = torch.get_default_dtype()
        try:
            torch.set_default_dtype(torch.float64)
            # A bare copy: nequip would try to convert the labels and all else that the atoms carry.
            bare = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc)
            super().calculate(bare, *arguments, **options)
        finally:
            torch.set_default_dtype(dtype)
        self.atoms: Atoms = atoms.copy()
        self.results["energy"] = self.results["free_energy"] = float(self.results["energy"])


def with_gpu_kernels(model: Any) -> Any:
    """Return the model with OpenEquivariance's or cuEquivariance's kernels, or as it is with neither."""
    for package, modifier in _GPU_KERNELS.items():
        if find_spec(package):
            try:
                return modify(model, [{"modifier": modifier}]).eval()
            except (RuntimeError, ImportError) as error:
                say(f"{package} cannot run this model: {error}")
    say("running without nequip's GPU kernels; install openequivariance to have them")
    return model
