"""What mlip-eval and mlip-train must not lose, leak or leave unsaid."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from in_process import shell
from libsigio.errors import InputError
from libsigio.labelled import LabelKeys, read_labelled
from potential_fixtures import toy_table
from sigmelt.commands.mlip_train import main
from sigmelt.mlip.fit.dataset import determine_pressure
from sigmelt.mlip.fit.split import split_frames
from sigmelt.potentials.eam_table import read_eam_table, write_eam_table
from sigmelt.potentials.loading import load_potential
from training_fixtures import emt_frames, rmse, write_frames

EMT = "ase.calculators.emt:EMT"


@pytest.mark.parametrize("options", ["-o a.extxyz", "-o a.eam", "--plot a.jpgg"])
def test_mlip_eval_replaces_no_input_and_refuses_names_before_its_work(tmp_path, options):
    write_frames(tmp_path / "a.extxyz", emt_frames(1))
    write_eam_table(tmp_path / "a.eam", toy_table())
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = shell(f"mlip-eval a.extxyz --potential a.eam {options}", tmp_path, (2,))
    assert options.split()[1] in done.stderr and {p: p.read_bytes() for p in tmp_path.iterdir()} == before


def test_an_empty_file_costs_only_itself(tmp_path):
    write_frames(tmp_path / "a.extxyz", emt_frames(2))
    (tmp_path / "b.extxyz").touch()
    shell(f"mlip-eval a.extxyz b.extxyz --potential {EMT} -o c.extxyz", tmp_path, (3,))
    assert len(list(read_labelled(tmp_path / "c.extxyz"))) == 2


def test_a_key_that_no_frame_has_is_an_error(tmp_path):
    path = write_frames(tmp_path / "a.extxyz", emt_frames(2))
    with pytest.raises(InputError, match="--forces-key one of forces"):
        list(read_labelled(path, LabelKeys(forces="dft_forces")))


def test_a_table_is_compressed_as_its_name_says(tmp_path):
    write_eam_table(tmp_path / "a.eam.fs.gz", toy_table())
    assert read_eam_table(tmp_path / "a.eam.fs.gz").cutoff_A == toy_table().cutoff_A


def test_a_shifted_copy_stays_with_its_original():
    rng, frames = np.random.default_rng(0), emt_frames(30)
    frames = [replace(frame, id=str(number)) for number, frame in enumerate(frames)]
    moves_A = rng.uniform(0, 5, (30, 1, 3)) + rng.normal(0, 0.01, (30, *frames[0].positions_A.shape))
    frames += [replace(f, positions_A=f.positions_A + move) for f, move in zip(frames, moves_A, strict=True)]
    sets = [{frame.id for frame in part} for part in split_frames(frames, [0.6, 0.2, 0.2], 0.1, rng, print)]
    assert sum(map(len, sets)) == len(set.union(*sets)) and all(sets)


def test_one_volume_without_stresses_leaves_the_pressure_open():
    (frame,) = emt_frames(1)
    bare = replace(frame, stress_eV_per_A3=None)
    assert not determine_pressure([bare, bare]) and determine_pressure([bare, frame])
    assert determine_pressure([bare, replace(bare, cell_A=1.01 * bare.cell_A)])


def test_each_element_gets_its_own_zero_whatever_the_config_says(tmp_path):
    (config := tmp_path / "a.yaml").write_text("per_type_energy_shifts: -1.0")
    frames = [replace(f, energy_eV=f.energy_eV - 10.0 * f.numbers.sum()) for f in emt_frames(12)]
    tiny = {"layers": 2, "features": 4, "l_max": 1, "cutoff": 3.5, "epochs": 1}
    main(tmp_path / "a.nequip.zip", [write_frames(tmp_path / "a.extxyz", frames)], config=config, **tiny)
    # With one zero for both it is about 80,000.
    assert rmse(frames, load_potential(str(tmp_path / "a.nequip.zip"), "stock"))[0] < 1000
    config.write_text("per_type_energy_shifts: null")
    with pytest.raises(InputError, match="zero cannot be fitted"), pytest.warns(UserWarning):
        main(tmp_path / "b.nequip.zip", [str(tmp_path / "a.extxyz")], config=config, **tiny)


def test_a_package_that_is_replaced_while_loading_is_not_cached(tmp_path, monkeypatch):
    from sigmelt.potentials.nequip import loading, stock

    (package := tmp_path / "a.nequip.zip").write_text("old")
    monkeypatch.setattr(stock, "read_model", lambda path: shutil.copyfile(__file__, path))
    monkeypatch.setattr(stock, "in_double_precision", lambda model: model)
    with pytest.raises(InputError, match="replaced"):
        loading.read_network(package)
