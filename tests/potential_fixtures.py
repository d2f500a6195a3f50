"""Small potentials and structures, for the tests and benchmarks of the engines."""

import numpy as np
from ase import Atoms

PAPER = {
    "num_layers": 4,
    "l_max": 2,
    "parity": False,
    "num_features": 32,
    "radial_mlp_depth": 2,
    "radial_mlp_width": 64,
}


def hcp_iron(repeats, seed=0, shift_A=0.13):
    """Four-atom cells at 7.05 Å³/atom and c/a = 1.61, with every atom moved at random."""
    a = (7.05 * 4 / (3**0.5 * 1.61)) ** (1 / 3)
    sites = [[0, 0, 0], [0.5, 0.5, 0], [0.5, 1 / 6, 0.5], [0, 2 / 3, 0.5]]
    atoms = Atoms("Fe4", scaled_positions=sites, cell=[a, a * 3**0.5, a * 1.61], pbc=True).repeat(repeats)
    atoms.positions += np.random.default_rng(seed).normal(0, shift_A, atoms.positions.shape)
    return atoms


def write_package(path, elements, builder="NequIPGNNModel", zbl=True, **settings):
    """Write a model with random weights, laid out as nequip-package does, without the seconds of training."""
    import nequip.model
    import torch
    import yaml
    from nequip.scripts import _package_utils as modules

    from sigmelt.potentials.nequip.stock import nequip_state

    defaults = {
        "seed": 1,
        "model_dtype": "float32",
        "r_max": 4.0,
        "avg_num_neighbors": 20.0,
        "per_type_energy_scales": {element: 3.0 + n for n, element in enumerate(elements)},
        "per_type_energy_shifts": {element: -4.0 - n for n, element in enumerate(elements)},
    }
    if zbl:
        target = "nequip.nn.pair_potential.ZBL"
        defaults["pair_potential"] = {"_target_": target, "units": "metal", "chemical_species": elements}
    with nequip_state():
        model = getattr(nequip.model, builder)(type_names=elements, **defaults | settings)
    metadata = {
        "package_version_id": 2,
        "available_models": ["eager"],
        "atom_types": dict(enumerate(elements)),
    }
    with torch.package.PackageExporter(str(path)) as exporter:
        exporter.mock([f"{name}.**" for name in modules._MOCK_MODULES])
        exporter.extern([f"{name}.**" for name in modules._EXTERNAL_MODULES])
        exporter.intern([f"{name}.**" for name in modules._INTERNAL_MODULES])
        exporter.save_text("model", "package_metadata.txt", yaml.dump(metadata))
        exporter.save_pickle("model", "eager_model.pkl", torch.nn.ModuleDict({"sole_model": model}))
    return path
