"""Small potentials and structures, for the tests and benchmarks of the engines."""

import warnings

import numpy as np
from ase import Atoms, units
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.md.verlet import VelocityVerlet

from sigmelt.potentials.eam_table import EamTable


def hcp_iron(repeats, seed=0, shift_A=0.13):
    """Four-atom cells at 7.05 Å³/atom and c/a = 1.61, with every atom moved at random."""
    a = (7.05 * 4 / (3**0.5 * 1.61)) ** (1 / 3)
    sites = [[0, 0, 0], [0.5, 0.5, 0], [0.5, 1 / 6, 0.5], [0, 2 / 3, 0.5]]
    atoms = Atoms("Fe4", scaled_positions=sites, cell=[a, a * 3**0.5, a * 1.61], pbc=True).repeat(repeats)
    atoms.positions += np.random.default_rng(seed).normal(0, shift_A, atoms.positions.shape)
    return atoms


def alloy(repeats=1, seed=0):
    """Iron with some oxygen, at an ordinary density and in a sheared cell."""
    atoms = hcp_iron(repeats, seed)
    atoms.symbols[1::3] = "O"
    atoms.set_cell(atoms.cell @ [[1.2, 0.1, 0], [0, 1.15, -0.1], [0.2, 0, 1.2]], scale_atoms=True)
    return atoms


def toy_table(per_receiver=True):
    """Smooth functions for Fe and O, no two alike."""
    r, density = np.linspace(0, 4.5, 1501), np.linspace(0, 60, 1501)
    fade, a, b = (1 - r / 4.5) ** 4, *np.indices((2, 2))[..., None]
    given = (6 + 3 * a + 2 * b * per_receiver) * fade
    pair = (600 + 100 * (a + b)) * np.exp(-1.2 * r) * fade
    embedding = np.array([-2.0 * np.sqrt(density + 0.5), -1.5 * np.sqrt(density + 1) + 0.01 * density**2])
    return EamTable(("Fe", "O"), density[1], r[1], 4.5, embedding, given, pair)


def derivative_errors(atoms, step):
    """Return the largest differences of the forces and the stress from central differences of the energy."""
    forces, stress = atoms.get_forces(), atoms.get_stress()
    return (
        abs(forces - calculate_numerical_forces(atoms, step)).max(),
        abs(stress - calculate_numerical_stress(atoms, step / 5)).max(),
    )


def energy_wander(atoms, step_fs, duration_fs=100):
    """Return the range of the total energy over that of the kinetic energy, in dynamics from 2000 K."""
    sigma = np.sqrt(units.kB * 2000 / atoms.get_masses())[:, None]
    atoms.set_velocities(np.random.default_rng(1).normal(0, sigma, (len(atoms), 3)))
    steps = VelocityVerlet(atoms, step_fs * units.fs).irun(round(duration_fs / step_fs))
    total, kinetic = np.ptp([(atoms.get_total_energy(), atoms.get_kinetic_energy()) for _ in steps], axis=0)
    return total / kinetic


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
    with warnings.catch_warnings(action="ignore"), torch.package.PackageExporter(str(path)) as exporter:
        exporter.mock([f"{name}.**" for name in modules._MOCK_MODULES])
        exporter.extern([f"{name}.**" for name in modules._EXTERNAL_MODULES])
        exporter.intern([f"{name}.**" for name in modules._INTERNAL_MODULES])
        exporter.save_text("model", "package_metadata.txt", yaml.dump(metadata))
        exporter.save_pickle("model", "eager_model.pkl", torch.nn.ModuleDict({"sole_model": model}))
    return path
