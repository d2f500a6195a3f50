import random
import re
import sys
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from ase import Atoms

import emulated_gpu
from commands import shell
from libsigio.errors import InputError
from potential_fixtures import alloy, derivative_errors, energy_wander, write_package
from sigmelt.potentials.loading import load_potential
from sigmelt.potentials.nequip import loading
from sigmelt.potentials.nequip.compact.layout import is_compact
from sigmelt.potentials.nequip.fused import FusedCalculator
from sigmelt.potentials.nequip.gpu import calculator as gpu
from sigmelt.potentials.nequip.gpu import warps
from sigmelt.potentials.nequip.layout import Layout
from sigmelt.potentials.nequip.network import Block
from sigmelt.potentials.nequip.passes import Slot, compile_passes, pass_bodies, scratch_size
from sigmelt.potentials.nequip.stock import StockCalculator, in_double_precision, read_model
from sigmelt.potentials.nequip.vectors import processor_lanes

# One worker builds the packages, which takes longer than most of the tests.
pytestmark = pytest.mark.xdist_group("fused")
# Single precision, relative to the largest value.
TOLERANCE = 5e-6
# Random weights fade from layer to layer. Claiming few neighbours amplifies them, so that every path matters.
MODELS = {
    "parity": {
        "num_layers": 4,
        "l_max": 2,
        "num_features": 3,
        "avg_num_neighbors": {"Fe": 0.05, "O": 0.08},
        "per_edge_type_cutoff": {"O": {"Fe": 3.2, "O": 3.6}},
    },
    "unusual": {
        "num_layers": 3,
        "l_max": 1,
        "parity": False,
        "num_features": [19, 10],
        "type_embed_num_features": 5,
        "avg_num_neighbors": 0.3,
        "zbl": False,
        "readout_mlp_hidden_layers_depth": 2,
        "readout_mlp_nonlinearity": "gelu",
        "convnet_resnet": True,
        "learnable_shift": True,
        "convnet_nonlinearity_scalars": {"e": "ssp", "o": "abs"},
        "convnet_nonlinearity_gates": {"e": "tanh", "o": "abs"},
    },
    "compact": {
        "num_layers": 2,
        "l_max": 6,
        "parity": False,
        "num_features": [7, 5, 4, 3, 2, 1, 2],
        "type_embed_num_features": 6,
        "avg_num_neighbors": {"Fe": 0.3, "O": 0.4},
        "per_edge_type_cutoff": {"O": {"Fe": 4.0, "O": 3.6}},
    },
}
# A GPU runs a compact network as any other.
GPU_MODELS = ["parity", "unusual"]


class Package:
    def __init__(self, path):
        self.path, self.fused = str(path), load_potential(str(path))
        self.exact = StockCalculator(in_double_precision(read_model(path)))
        assert isinstance(self.fused, FusedCalculator)


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    paths = {name: folder / f"{name}.nequip.zip" for name in MODELS}
    return {name: Package(write_package(path, ["O", "Fe"], **MODELS[name])) for name, path in paths.items()}


def assert_agree(ours, theirs, atoms, tolerance=TOLERANCE):
    names = ["energies", "forces", "stress"][: 2 + atoms.pbc.all()]
    for name in names:
        expected = theirs.get_property(name, atoms)
        np.testing.assert_allclose(
            ours.get_property(name, atoms), expected, 0, tolerance * max(1, abs(expected).max())
        )


def structures():
    close, cluster = alloy((2, 1, 1)), alloy((2, 1, 1))
    close.positions[1] = close.positions[0] + [0.03, 0.04, 0]
    cluster.pbc = False
    cluster.positions[0] += 30
    one = Atoms("Fe", cell=[[2.3, 0, 0], [7.5, 2.1, 0], [-4, 5.2, 2.4]], pbc=True)
    return {"ordinary": alloy((2, 1, 2)), "touching": close, "cluster": cluster, "one atom": one}


@pytest.mark.parametrize("structure", structures())
@pytest.mark.parametrize("name", MODELS)
def test_it_gives_what_nequip_gives_in_double_precision(packages, name, structure):
    # The network amplifies what it meets at contact, and its rounding with it.
    tolerance = TOLERANCE * (10 if structure == "touching" else 1)
    assert_agree(packages[name].fused, packages[name].exact, structures()[structure], tolerance)


def processor_launcher(layout, device):
    """In place of a GPU: the same passes, of as many lanes, read the table that the engine made."""
    passes, scratch = compile_passes(layout, pass_bodies(layout)), np.zeros(scratch_size(layout), np.float32)

    def launch(table, n_atoms, numbers):
        table[Slot.SCRATCH] = scratch.ctypes.data
        passes(table.numpy(), numbers.start, numbers.stop)

    return launch


@pytest.mark.parametrize("name", GPU_MODELS)
def test_all_of_the_gpu_engine_but_its_kernels_gives_what_nequip_gives(packages, name, monkeypatch):
    monkeypatch.setattr(gpu, "cuda_launcher", processor_launcher)
    ours = gpu.GpuCalculator(packages[name].fused.network, torch.device("cpu"))
    for structure, atoms in {**structures(), "alone": Atoms("O")}.items():
        assert_agree(ours, packages[name].exact, atoms, TOLERANCE * (10 if structure == "touching" else 1))
    atoms, builds = alloy((2, 1, 2)), ours.neighbours.builds
    for seed in range(3):
        atoms.rattle(0.02, seed)
        assert_agree(ours, packages[name].exact, atoms)
    assert ours.neighbours.builds == builds + 1
    atoms.positions[1] = atoms.positions[0] + 0.001
    with pytest.raises(InputError, match="atoms 1 and 2 overlap"):
        ours.get_forces(atoms)


def test_the_gpu_kernels_give_what_nequip_gives_on_emulated_warps(packages, tmp_path, monkeypatch):
    wide = {"num_layers": 2, "l_max": 1, "num_features": 40, "avg_num_neighbors": 0.3}
    monkeypatch.setattr(gpu, "cuda_launcher", emulated_gpu.launcher)
    atoms = alloy((2, 1, 1))[:5]
    atoms.pbc = False
    wide = Package(write_package(tmp_path / "a.nequip.zip", ["O", "Fe"], **wide))
    for package in *map(packages.get, GPU_MODELS), wide:
        ours = gpu.GpuCalculator(package.fused.network, torch.device("cpu"))
        for seed in range(2):
            atoms.rattle(0.02, seed)
            assert_agree(ours, package.exact, atoms)


def test_the_gpu_kernels_compile_and_keep_their_sums_in_registers(packages):
    ptx = warps.passes_as_ptx(Layout(packages["unusual"].fused.network, warps.LANES)).decode()
    assert re.findall(r"\.entry (\w+)", ptx) == [f"pass_{number}" for number in range(7)]
    assert ".local" not in ptx


def test_a_gpu_without_nvidias_python_bindings_is_left_to_the_stock_engine(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(loading.Unsupported, match="cuda-bindings is not installed"):
        gpu.cuda_launcher(None, torch.device("cuda"))


@pytest.mark.parametrize("r", [0.02, 0.3, 1.1, 3.5])
def test_the_repulsion_is_that_of_ziegler_biersack_and_littmark(packages, r):
    network = packages["parity"].fused.network
    silent = replace(network.readout, scales_eV=np.zeros(2), shifts_eV=np.zeros(2))
    calculator = FusedCalculator(replace(network, readout=silent))

    def exact(r):
        x, u = r * 2 * 26**0.23 / 0.4685, r / 4
        screening = np.exp(-x * np.array([0.20162, 0.4029, 0.94229, 3.1998])) @ [
            0.02817,
            0.28022,
            0.50986,
            0.18175,
        ]
        return 14.399645 * 26**2 / r * screening * (1 - 28 * u**6 + 48 * u**7 - 21 * u**8)

    dimer = Atoms("Fe2", [[0, 0, 0], [r, 0, 0]])
    assert calculator.get_potential_energy(dimer) == pytest.approx(exact(r), rel=1e-6)
    assert calculator.get_forces(dimer)[0, 0] == pytest.approx(exact(r + 1e-20j).imag / 1e-20, rel=1e-6)


def test_the_repulsion_follows_the_elements_from_structure_to_structure(packages):
    package = packages["compact"]
    for formula in "Fe2", "O2", "FeO", "Fe2":
        assert_agree(package.fused, package.exact, Atoms(formula, [[0, 0, 0], [1.1, 0, 0]]))


@pytest.mark.parametrize("name", MODELS)
def test_every_product_of_the_test_models_shows_in_the_forces(packages, name):
    """Otherwise the comparisons above would say nothing about it."""
    network, atoms = packages[name].fused.network, alloy((2, 1, 2))
    forces = packages[name].fused.get_forces(atoms)
    for layer in network.layers:
        for product in layer.products:
            kept = product.weights.copy()
            product.weights[:] = 0
            change = abs(FusedCalculator(network).get_forces(atoms) - forces).max()
            product.weights[:] = kept
            assert change > TOLERANCE * abs(forces).max()


@pytest.mark.parametrize("lanes", sorted({4, 8, 16} - {processor_lanes()}))
@pytest.mark.parametrize("name", ["unusual", "compact"])
def test_the_code_for_other_processors_vectors_is_right_too(packages, name, lanes):
    package = packages[name]
    assert_agree(FusedCalculator(package.fused.network, lanes=lanes), package.exact, alloy((2, 1, 1)))


def test_only_narrow_networks_of_two_layers_that_see_each_pair_from_both_ends_are_compact(packages):
    assert [name for name in MODELS if is_compact(packages[name].fused.network)] == ["compact"]
    network = packages["compact"].fused.network
    assert not is_compact(replace(network, cutoffs_A=network.cutoffs_A - [[0, 0.5], [0, 0]]))
    first, last = network.layers
    assert not is_compact(replace(network, layers=[replace(first, inputs=[Block(256, 0)]), last]))


def test_a_compact_network_is_right_for_any_number_of_neighbours_after_a_failed_step(packages):
    """The lanes past an atom's last edge hold what earlier atoms left."""
    calculator = deepcopy(packages["compact"].fused)
    cluster = alloy((2, 2, 2))
    cluster.pbc = False
    calculator.get_forces(cluster)
    calculator._spaces[0].scratch[:] = calculator._spaces[0].edges.records[:] = np.nan
    cluster.rattle(0.01)
    with pytest.raises(InputError, match="not finite"):
        calculator.get_forces(cluster)
    for count in len(cluster), 1, 2, 9, 17:
        assert_agree(calculator, packages["compact"].exact, cluster[:count])


def test_forces_and_stress_are_the_energys_derivatives(packages):
    atoms = alloy()
    atoms.calc = packages["parity"].fused
    # Single precision's 1e-6 eV over the step, against forces of several eV/Å.
    assert max(derivative_errors(atoms, 2e-3)) < 2e-3


def test_dynamics_conserves_energy_to_second_order_in_the_step(packages):
    wanders = []
    for step_fs in 0.5, 0.25:
        atoms = alloy((2, 1, 2))
        atoms.calc = packages["parity"].fused
        wanders.append(energy_wander(atoms, step_fs, 40))
    assert wanders[0] < 5e-3 and wanders[0] / wanders[1] == pytest.approx(4, rel=0.15)


@pytest.mark.parametrize("name", ["parity", "compact"])
def test_threads_change_nothing_from_step_to_step(packages, name):
    threaded, atoms = deepcopy(packages[name].fused), alloy((8, 2, 2))
    threaded.neighbours.threads = 5
    for seed, shift_A in enumerate([0, 0.01, 0.2, 0.01]):
        atoms.rattle(shift_A, seed)
        assert_agree(threaded, packages[name].fused, atoms)
    assert len(threaded.neighbours.slabs) == 5 and threaded.neighbours.builds == 2


@pytest.mark.parametrize("engine", ["fused", "exact"])
def test_unknown_elements_and_overlaps_are_refused(packages, engine):
    calculator, atoms = getattr(packages["parity"], engine), alloy()
    with pytest.raises(InputError, match="does not know Si"):
        calculator.get_forces(Atoms("Si", cell=[3, 3, 3], pbc=True))
    atoms.positions[3] = atoms.positions[1]
    with pytest.raises(InputError, match="atoms 2 and 4 overlap"):
        calculator.get_forces(atoms)
    assert_agree(packages["parity"].fused, packages["parity"].exact, alloy())


def test_a_model_with_an_unknown_part_goes_to_the_stock_engine(tmp_path, capsys):
    path = write_package(
        tmp_path / "a.nequip.zip", ["Fe", "O"], num_layers=2, convnet_nonlinearity_type="norm"
    )
    assert isinstance(load_potential(str(path)), StockCalculator)
    assert "stock engine, because its nonlinearity is a NormActivation" in capsys.readouterr().err


def test_a_model_that_was_misread_goes_to_the_stock_engine(packages, monkeypatch, capsys):
    network = packages["parity"].fused.network
    wrong = replace(network, embedding=network.embedding * 1.001)
    monkeypatch.setattr(loading, "read_network", lambda path: wrong)
    assert isinstance(load_potential(packages["parity"].path), StockCalculator)
    assert "differ from the stock model's" in capsys.readouterr().err


def test_the_stock_engine_leaves_the_callers_torch_and_generators_alone(packages):
    def state():
        return torch.get_default_dtype(), torch.get_rng_state().tolist(), random.getstate()

    before = state()
    assert_agree(load_potential(packages["unusual"].path, "stock"), packages["unusual"].exact, alloy())
    assert state() == before


def test_a_package_that_was_run_before_needs_no_torch(packages, tmp_path):
    alloy().write(tmp_path / "in.xyz")
    done = shell(
        f"PYTHONPROFILEIMPORTTIME=1 mlip-eval in.xyz --potential {packages['parity'].path}", tmp_path
    )
    energy_eV = float(done.stdout.partition(" energy=")[2].split()[0])
    assert energy_eV == pytest.approx(packages["parity"].exact.get_potential_energy(alloy()), abs=1e-4)
    assert "numba" in done.stderr and " torch" not in done.stderr


@pytest.mark.parametrize(
    ("name", "size", "device", "cause"),
    [
        ("a.nequip.zip", 5000, "cpu", "cannot be loaded as a NequIP package"),
        ("a.ckpt", None, "cpu", "does not end in .nequip.zip"),
        ("a.nequip.zip", None, "cuda:99", "torch cannot use 'cuda:99'"),
    ],
)
def test_a_bad_package_or_device_is_refused(packages, tmp_path, name, size, device, cause):
    (tmp_path / name).write_bytes(Path(packages["unusual"].path).read_bytes()[:size])
    with pytest.raises(InputError, match=cause):
        load_potential(str(tmp_path / name), "stock", device)
