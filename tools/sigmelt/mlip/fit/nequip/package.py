"""Writing a trained model as a .nequip.zip, through nequip's own packager."""

import logging
import warnings
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import lightning
import torch

from libsigio.formats.extxyz import format_atoms
from libsigio.labelled import Labelled
from libsigio.storage.files import naming, write_bytes
from libsigio.storage.scratch import scratch_beside

from .model import Network

# A generous allowance for all in a package but its weights.
_CODE_BYTES = 2**22


def write_package(
    path: Path, network: Network, section: dict[str, Any], example: Labelled, notes: dict[str, Any]
) -> None:
    """Write the network's present weights as a package, atomically.

    `section` is the config that builds the model, `example` is a frame for nequip-compile, and `notes` go in
    the package's config.
    """
    with naming(gettempdir()), scratch_beside(Path(gettempdir()) / "mlip-train") as folder:
        folder.mkdir(mode=0o700)
        checkpoint, frame, package = (
            folder / n for n in ("model.ckpt", "example.extxyz", "model.nequip.zip")
        )
        # torch crashes on a full disk, so try the room first.
        weights_bytes = sum(value.nbytes for value in network.model.state_dict().values())
        package.write_bytes(bytes(_CODE_BYTES + 4 * weights_bytes))
        package.unlink()
        frame.write_text(format_atoms(example.symbols, example.cell_A, example.positions_A, {}))
        torch.save(_checkpoint(network, section, frame, notes), checkpoint)
        _run_packager(["build", str(checkpoint), str(package)])
        write_bytes(path, package.read_bytes())


def _checkpoint(
    network: Network, section: dict[str, Any], frame: Path, notes: dict[str, Any]
) -> dict[str, Any]:
    """Return what nequip-train would have saved, as far as the packager reads it."""
    transforms: dict[str, dict[str, Any]] = {
        "ChemicalSpeciesToAtomTypeMapper": {
            "model_type_names": network.elements,
            "chemical_species_to_atom_type_map": {element: element for element in network.elements},
        },
        "NeighborListTransform": {"r_max": network.cutoff_A},
    }
    data = {
        "_target_": "nequip.data.datamodule.ASEDataModule",
        "seed": 0,
        "train_file_path": str(frame),
        "val_file_path": str(frame),
        "transforms": [
            {"_target_": f"nequip.data.transforms.{name}", **rest} for name, rest in transforms.items()
        ],
    }
    module = {"_target_": "nequip.train.NequIPLightningModule", "model": section}
    weights = {f"model.sole_model.{name}": value for name, value in network.packaged_state().items()}
    return {
        "pytorch-lightning_version": lightning.__version__,
        "state_dict": {**weights, "run_stage": torch.zeros(1, dtype=torch.long)},
        "hyper_parameters": {
            "model": section,
            "num_datasets": {"train": 1, "val": 0, "test": 0, "predict": 0},
            "info_dict": {"versions": {}, "data": data, "training_module": module, "sigmelt": notes},
        },
    }


def _run_packager(arguments: list[str]) -> None:
    handlers = logging.root.handlers[:]
    level = logging.root.level
    logging.disable(logging.WARNING)
    try:
        # Importing it redirects the root logger.
        from nequip.model.saved_models import package as loader
        from nequip.scripts.package import main

        # It is written to run once in a process, and would export the code of the package before.
        loader._PACKAGE_TIME_SHARED_IMPORTER = None
        with warnings.catch_warnings(action="ignore"):
            main(arguments)
    finally:
        logging.disable(logging.NOTSET)
        logging.root.handlers = handlers
        logging.root.level = level
