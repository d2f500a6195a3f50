"""The network that the presets, the options and a nequip config describe."""

from dataclasses import replace

import numpy as np
import pytest

from in_process import shell
from libsigio.errors import InputError
from sigmelt.commands.mlip_train import main
from sigmelt.mlip.fit.nequip.config import recipe_for
from sigmelt.mlip.fit.nequip.model import build_model
from sigmelt.mlip.fit.settings import Architecture, Preset, Training
from sigmelt.potentials.loading import load_potential
from sigmelt.potentials.nequip.compact.layout import is_compact
from sigmelt.potentials.nequip.fused import FusedCalculator
from training_fixtures import emt_frames, rmse, write_frames

pytestmark = pytest.mark.usefixtures("state")


CONFIG = """
cutoff_radius: 3.5
species: [Au, Cu, Ag]
data: {train_dataloader: {batch_size: 5}, file_path: nowhere.xyz}
trainer: {max_epochs\xa0: "7", logger: {save_dir: "${hydra:runtime.output_dir}"}}
training_module:
  _target_: nequip.train.EMALightningModule
  model:
    _target_: nequip.model.NequIPGNNModel
    compile_mode: compile
    seed: 4
    model_dtype: float32
    type_names: ${species}
    r_max: ${cutoff_radius}
    num_layers: 1
    avg_num_neighbors: ${training_data_stats:num_neighbors_mean}
    per_type_energy_scales: ${training_data_stats:per_type_forces_rms}
    per_type_energy_shifts: ${training_data_stats:per_atom_energy_mean}
"""


def test_a_whole_nequip_config_gives_the_model_with_statistics_of_our_frames(frames, tmp_path):
    (path := tmp_path / "config.yaml").write_text(CONFIG)
    recipe = recipe_for(frames, Training(config=path))
    assert (recipe.epochs, recipe.batch_size) == (7, 5) and "pair_potential" not in recipe.model
    gold = np.concatenate([frame.forces_eV_per_A[frame.numbers == 79] for frame in frames])
    assert recipe.model["per_type_energy_scales"]["Au"] == pytest.approx(np.sqrt(np.mean(gold**2)))
    assert 12 < recipe.model["avg_num_neighbors"] < 15
    assert build_model(recipe.model).type_names == ["Au", "Cu", "Ag"]


def test_defaults_are_the_papers_and_a_short_config_changes_them(frames, tmp_path):
    (path := tmp_path / "config.yaml").write_text("num_bessels: 5\nnum_layers: 3")
    default = recipe_for(emt_frames(1, elements=["Cu"]), Training()).model
    assert sum(parameter.numel() for parameter in build_model(default).parameters()) == 489_536
    changed = recipe_for(frames, Training(Architecture(layers=2), path)).model
    assert (changed["num_bessels"], changed["num_layers"], changed["r_max"]) == (5, 2, 5.0)
    assert changed["pair_potential"]["chemical_species"] == ["Cu", "Au"]


def test_the_fast_preset_follows_the_density_and_yields_to_options_and_a_short_config(frames, tmp_path):
    def model(frames, config=None, **shape):
        return recipe_for(frames, Training(Architecture(**shape), config, preset=Preset.fast)).model

    dense = [replace(f, cell_A=0.7 * f.cell_A, positions_A=0.7 * f.positions_A) for f in frames]
    assert model(frames)["r_max"] == 5 and model(dense)["avg_num_neighbors"] == pytest.approx(45, abs=6)
    assert model(dense, cutoff_A=4.9)["r_max"] == 4.9 and model(frames, features=32)["num_features"] == 32
    assert build_model(model(frames, l_max=1)).type_names == ["Cu", "Au"]
    (path := tmp_path / "config.yaml").write_text("l_max: 2")
    assert model(frames, config=path)["num_features"] == [8, 4, 4]
    ternary = [*frames, replace(frames[0], numbers=np.full_like(frames[0].numbers, 47))]
    shapes = model(frames), model(ternary), model(frames, layers=3), model(frames, features=32)
    assert [shape["l_max"] for shape in shapes] == [6, 3, 3, 3]
    path.write_text(CONFIG)
    with pytest.raises(InputError, match=r"--preset: .* already describes a whole model"):
        model(frames, config=path)


def test_the_fast_preset_trains_and_runs_fused(frames, tmp_path):
    write_frames(tmp_path / "frames.extxyz", frames)
    said = shell(
        "mlip-train frames.extxyz --preset FAST --epochs 30 --batch-size 4 -o a.nequip.zip", tmp_path
    ).stderr
    assert "slower" not in said
    calculator = load_potential(str(tmp_path / "a.nequip.zip"))
    assert isinstance(calculator, FusedCalculator) and is_compact(calculator.network)
    unseen = emt_frames(6, first_seed=70)
    assert rmse(unseen, calculator)[1] < 0.15 * np.std([frame.forces_eV_per_A for frame in unseen])
    for other in "--model eam -o a.eam.fs", "--start a.nequip.zip -o b.nequip.zip":
        assert (
            "--preset" in shell(f"mlip-train frames.extxyz --preset fast {other}", tmp_path, ok=(2,)).stderr
        )


@pytest.mark.parametrize(
    "text",
    [
        "",
        "a: [",
        "parity: 'false'",
        "r_max: '4'",
        "model: {}\ntrainer: {max_epochs: 2.5}",
        pytest.param("#" * 1_000_001, id="huge"),
        "num_layers: 0",
        "no_such_setting: 1",
        "r_max: ${missing}",
    ],
)
def test_a_bad_config_is_named(frames, tmp_path, text):
    (path := tmp_path / "config.yaml").write_text(text)
    with pytest.raises(InputError, match=r"config\.yaml: no model can be built"):
        main(tmp_path / "b.nequip.zip", [write_frames(tmp_path / "frames.extxyz", frames)], config=path)
