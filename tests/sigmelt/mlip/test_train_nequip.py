"""NequIP training, judged by nequip's own model, loader and calculator."""

import multiprocessing
import os
import resource
import select
import shlex
import signal
from contextlib import redirect_stderr
from dataclasses import replace
from io import StringIO
from pathlib import Path
from tempfile import gettempdir
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from nequip.model.saved_models import load_saved_model

from in_process import ODD_NAME, shell
from libsigio import cli
from libsigio.errors import Exit, InputError
from libsigio.labelled import read_labelled
from libsigio.storage import locks
from libsigio.storage.files import writer_lock
from sigmelt.commands.mlip_train import main
from sigmelt.mlip.fit.nequip import checkpoint, pipeline
from sigmelt.mlip.fit.nequip.config import recipe_for
from sigmelt.mlip.fit.nequip.loop import Plan, Trainer
from sigmelt.mlip.fit.nequip.loss import Residuals
from sigmelt.mlip.fit.nequip.model import Network, build_model
from sigmelt.mlip.fit.nequip.optimiser import Soap
from sigmelt.mlip.fit.nequip.package import write_package
from sigmelt.mlip.fit.settings import Architecture, Training, Weights
from sigmelt.potentials.devices import chosen_device
from sigmelt.potentials.loading import load_potential
from sigmelt.potentials.training_range import read_training_range
from training_fixtures import emt_frames, reported, rmse, write_frames

TINY = {"cutoff": 4.0, "layers": 2, "features": 8, "l_max": 1}
RUN = {**TINY, "epochs": 16, "batch_size": 4}
pytestmark = pytest.mark.usefixtures("state")


@pytest.fixture(scope="module")
def trained(frames, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / ODD_NAME
    folder.mkdir()
    path = write_frames(folder / "frames.extxyz", frames)
    with redirect_stderr(StringIO()) as said:
        assert main(folder / "a.nequip.zip", [path], test_frames=folder / "test.extxyz", **RUN) == Exit.DONE
    return folder, said.getvalue()


def network_for(frames, **changes):
    recipe = recipe_for(frames, Training(Architecture(*TINY.values())))
    return Network(build_model(recipe.model | changes), torch.device("cpu"))


def weights_of(package):
    return torch.cat([value.ravel() for value in load_saved_model(package).state_dict().values()])


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"l_max": 6, "num_features": [4, 4, 3, 2, 2, 1, 2], "type_embed_num_features": 4},
        {
            "num_layers": 3,
            "l_max": 2,
            "parity": True,
            "num_features": [12, 5, 2],
            "bessel_trainable": True,
            "per_type_energy_scales_trainable": True,
            "avg_num_neighbors": {"Cu": 12.0, "Au": 20.0},
            "per_edge_type_cutoff": {"Cu": 3.3, "Au": {"Cu": 3.6, "Au": 4.0}},
            "readout_mlp_hidden_layers_depth": 1,
        },
    ],
)
def test_the_compiled_route_has_the_loss_and_every_gradient_of_nequip(frames, changes):
    network = network_for(frames, pair_potential=None, **changes)
    # The last has an atom with no neighbour.
    lone = replace(frames[0], numbers=np.array([79]), cell_A=9 * np.eye(3), positions_A=np.zeros((1, 3)))
    batch = [*frames[:2], replace(lone, forces_eV_per_A=None)]
    graphs = network.graphs(batch)

    def loss_and_gradients():
        loss = Residuals.of(batch, network(graphs)).loss(0.0, Weights(), 1.0)
        return loss.item(), torch.autograd.grad(loss, network.parameters, materialize_grads=True)

    their_loss, theirs = loss_and_gradients()
    assert network.accelerate(graphs, print)
    our_loss, ours = loss_and_gradients()
    assert our_loss == pytest.approx(their_loss, rel=1e-5)
    for a, b in zip(ours, theirs, strict=True):
        assert (a - b).norm() <= 1e-3 * b.norm()


def test_other_models_train_by_the_stock_route_and_say_why(frames):
    network, said = network_for(frames, pair_potential=None, model_dtype="float64"), []
    graphs = network.graphs(frames[:4])
    assert not network.accelerate(graphs, said.append) and "not float32" in said[0]
    trainer = Trainer(network, graphs, graphs, Plan(8, 8, 4, 0.1, Weights(), 0))
    losses = [trainer.advance().loss for _ in range(8)]
    assert losses[-1] < 0.9 * losses[0]


def test_no_batch_is_left_with_a_single_frame(frames, monkeypatch):
    network, sizes = network_for(frames), []
    trainer = Trainer(network, network.graphs(frames[:7]), [], Plan(1, 1, 2, 0.01, Weights(), 0))
    call = Network.__call__
    monkeypatch.setattr(
        Network, "__call__", lambda self, batch: sizes.append(len(batch)) or call(self, batch)
    )
    while not trainer.finished:
        trainer.advance()
    assert sorted(sizes) == [2, 2, 3]


@pytest.mark.parametrize("steps_before", [0, 5])
def test_overlapping_steps_learn_as_single_ones_do_and_resume_with_any_threads(
    frames, tmp_path, steps_before, monkeypatch
):
    def trainer_with(threads):
        network = network_for(frames)
        network.shrink_readout()
        graphs = network.graphs(frames)
        network.accelerate(graphs, print)
        trainer = Trainer(network, graphs[:32], graphs[32:], Plan(5, 5, 4, 0.03, Weights(), 0))
        trainer.use_threads(threads)
        return trainer

    def last_score(trainer):
        while not trainer.finished:
            score = trainer.advance()
        return score

    overlapping, resumed = trainer_with(3), trainer_with(1)
    for _ in range(steps_before):
        overlapping.advance()
    checkpoint.save(tmp_path / "saved", {}, overlapping)
    # Beside a GPU the workers are threads, which must give what processes do.
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: steps_before)
    checkpoint.restore(tmp_path / "saved", {}, resumed)
    score = last_score(overlapping)
    assert score == last_score(resumed)
    if steps_before:
        single = last_score(trainer_with(1))
        assert score != single and score.force_eV_per_A < 1.5 * single.force_eV_per_A


def test_the_workers_of_a_killed_run_end_with_it(monkeypatch):
    def run():
        pool = pipeline._workers(None, [None, None])
        pool.submit(int).result()
        os.write(writer, b"%d" % len(multiprocessing.active_children()))
        signal.raise_signal(signal.SIGKILL)

    monkeypatch.setattr(torch.accelerator, "device_count", int)
    reader, writer = os.pipe()
    multiprocessing.get_context("fork").Process(target=run).start()
    os.close(writer)
    with os.fdopen(reader, "rb", buffering=0) as pipe:
        assert pipe.read(1) == b"2"
        # The pipe ends once no process has it open.
        assert select.select([pipe], [], [], 30)[0] and not pipe.read(1)


def test_soap_solves_a_badly_conditioned_matrix_problem():
    torch.manual_seed(0)
    left, right = (torch.linalg.qr(torch.randn(n, n)).Q * torch.logspace(0, -1.5, n) for n in (6, 9))
    answer, found = torch.randn(6, 9), torch.zeros(6, 9, requires_grad=True)
    optimiser = Soap([found], [[found.shape]])
    for step in range(500):
        loss = (left.T @ (found - answer) @ right).square().sum()
        optimiser.step(torch.autograd.grad(loss, [found]), step, 0.1 * (1 - step / 500))
    # The curvatures span a factor of a million, and Adam ends with errors above 1.
    assert (found - answer).abs().max() < 0.05


def test_the_package_has_the_reported_errors_in_nequips_calculator(trained, frames):
    folder, said = trained
    test = list(read_labelled(folder / "test.extxyz"))
    errors = rmse(test, load_potential(str(folder / "a.nequip.zip"), "stock"))
    assert errors == pytest.approx(reported(said, "test"), rel=0.01)
    assert errors[0] < 0.2 * np.std([1000 * frame.energy_eV / 8 for frame in frames])
    assert errors[1] < 0.15 * np.std([frame.forces_eV_per_A for frame in frames])
    assert read_training_range(folder / "a.nequip.zip").closest_A
    # What nequip-compile and the LAMMPS route read.
    model, example = load_saved_model(folder / "a.nequip.zip", return_data_dict=True)
    assert model(example)["forces"].shape == (8, 3)
    assert {path.name for path in folder.iterdir()} == {
        "a.nequip.zip",
        "a.nequip.zip.png",
        "frames.extxyz",
        "test.extxyz",
    }


def test_a_signal_leaves_a_checkpoint_that_only_the_same_run_resumes_to_the_same_weights(
    trained, frames, tmp_path, monkeypatch
):
    path, package = str(trained[0] / "frames.extxyz"), tmp_path / "b.nequip.zip"
    options = [f"--{name.replace('_', '-')}={value}" for name, value in RUN.items()]
    command, say = shlex.join(["mlip-train", path, "-o", str(package), *options]), cli.say
    with monkeypatch.context() as patch:
        patch.setattr(
            cli,
            "say",
            lambda text: say(text) or ("epoch 1 of" in text and signal.raise_signal(signal.SIGTERM)),
        )
        done = shell(command, ok=(75,))
    assert "the same command resumes" in done.stderr and not done.stdout and not package.exists()
    with pytest.raises(InputError, match="differs in: learning rate"):
        main(package, [path], learning_rate=0.001, **RUN)
    relabelled = [replace(frames[0], energy_eV=1.0), *frames[1:]]
    with pytest.raises(InputError, match="differs in: the frames"):
        main(package, [write_frames(tmp_path / "other.extxyz", relabelled)], **RUN)
    assert "resuming" in shell(command).stderr
    assert torch.equal(weights_of(package), weights_of(trained[0] / "a.nequip.zip"))


def test_the_checkpoint_is_locked_and_outlasts_a_report_that_fails(frames, tmp_path, monkeypatch):
    def train(output, saved, *_):
        with pytest.raises(InputError, match="another job"), writer_lock(saved):
            pass
        saved.touch()
        return []

    monkeypatch.setattr(locks, "_PATIENCE_S", 0)
    monkeypatch.setattr("sigmelt.mlip.fit.nequip.run.train_package", train)
    monkeypatch.setattr(
        "sigmelt.commands.mlip_train._report", lambda *_: Path("/dev/full").write_text("plot")
    )
    write_frames(tmp_path / "frames.extxyz", frames[:10])
    assert "No space" in shell("mlip-train frames.extxyz -o a.nequip.zip", tmp_path, ok=(2,)).stderr
    assert (tmp_path / "a.nequip.zip.checkpoint").exists()


def test_a_full_temporary_folder_is_named(frames, tmp_path):
    network, limits = network_for(frames[:4]), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            write_package(tmp_path / "a.nequip.zip", network, {}, frames[0], {})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.filename == gettempdir()


def test_fine_tuning_keeps_what_was_learnt_and_moves_to_the_new_zero_of_each_element(trained, tmp_path):
    start = trained[0] / "a.nequip.zip"
    new = [replace(f, energy_eV=f.energy_eV - 10.0 * f.numbers.sum()) for f in emt_frames(16, first_seed=50)]
    main(tmp_path / "b.nequip.zip", [write_frames(tmp_path / "new.extxyz", new)], start=start, epochs=2)
    before = rmse(emt_frames(6, first_seed=70), load_potential(str(start), "stock"))
    check = [replace(f, energy_eV=f.energy_eV - 10.0 * f.numbers.sum()) for f in emt_frames(6, first_seed=70)]
    after = rmse(check, load_potential(str(tmp_path / "b.nequip.zip"), "stock"))
    assert after != before and after[0] < 2 * before[0] and after[1] < 1.2 * before[1]
    silver = write_frames(tmp_path / "ag.extxyz", emt_frames(5, elements=["Ag", "Cu"]))
    with pytest.raises(InputError, match=r"ag\.extxyz:\d+ .* does not know Ag; it has Cu, Au"):
        main(tmp_path / "c.nequip.zip", [silver], start=start)


def test_energies_alone_train_and_validation_that_only_worsens_stops_the_run(frames):
    bare = [replace(frame, forces_eV_per_A=None, stress_eV_per_A3=None) for frame in frames]
    network = network_for(bare, pair_potential=None)
    network.shrink_readout()
    contrary = [replace(frame, energy_eV=-frame.energy_eV) for frame in bare[:8]]
    graphs = network.graphs(bare)
    network.accelerate(graphs, print)
    trainer = Trainer(network, graphs, network.graphs(contrary), Plan(30, 8, 8, 0.1, Weights(), 0))

    def spread_eV():
        predicted = network.predicted(graphs)
        return np.std([a.energy_eV - b.energy_eV for a, b in zip(predicted, bare, strict=True)])

    spreads_eV, losses = [], []
    while not trainer.finished:
        if score := trainer.advance():
            losses.append(score.loss)
            spreads_eV.append(spread_eV())
    # It waits 8 epochs after the best, and cools for 4.
    assert trainer.epoch == np.argmin(losses[:-4]) + 1 + 8 + 4 < 30
    assert min(spreads_eV) < 0.8 * np.std([frame.energy_eV for frame in bare])
    trainer.keep_best()
    assert spread_eV() > 1.15 * min(spreads_eV)


def test_a_cutoff_that_reaches_no_neighbour_is_refused(frames, tmp_path):
    in_bohr = [replace(f, cell_A=f.cell_A / 0.529, positions_A=f.positions_A / 0.529) for f in frames[:5]]
    with pytest.raises(InputError, match="no two atoms"):
        main(
            tmp_path / "b.nequip.zip", [write_frames(tmp_path / "f.extxyz", in_bohr)], **TINY | {"cutoff": 3}
        )


def test_a_missing_device_is_named(trained, tmp_path):
    with pytest.raises(InputError, match="--device"):
        main(tmp_path / "b.nequip.zip", [str(trained[0] / "frames.extxyz")], device="cuda:99", **TINY)


def test_arrays_that_a_gpus_kernels_add_stay_out_of_the_package(frames, tmp_path):
    network = network_for(frames)
    section = recipe_for(frames, Training(Architecture(*TINY.values()))).model
    network.model.model.register_buffer("couplings_of_a_kernel", torch.ones(3))
    write_package(tmp_path / "a.nequip.zip", network, section, frames[0], {})
    ours = torch.cat([value.ravel() for value in network.packaged_state().values()])
    assert torch.equal(weights_of(tmp_path / "a.nequip.zip"), ours)


def test_a_numbered_gpu_becomes_the_current_one(monkeypatch):
    chosen = []
    monkeypatch.setattr(torch, "zeros", lambda _, device: SimpleNamespace(device=torch.device(device)))
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    assert [chosen_device(name) for name in ("cpu", "cuda:1")][1:] == chosen == [torch.device("cuda", 1)]
