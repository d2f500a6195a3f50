"""Mutated frames, tables and configs, followed through the work that is done with them."""

import re
from dataclasses import replace

import numpy as np
import pytest

from fuzzing import fuzz
from libsigio.cli import Tally
from libsigio.errors import InputError
from libsigio.labelled import LabelKeys
from potential_fixtures import alloy, toy_table
from sigmelt.mlip.comparison import Comparison
from sigmelt.mlip.fit import dataset
from sigmelt.mlip.fit.nequip.config import recipe_for
from sigmelt.mlip.fit.settings import Training
from sigmelt.mlip.fit.split import split_frames
from sigmelt.potentials.eam import EamCalculator
from sigmelt.potentials.eam_table import format_eam_table, read_eam_table
from sigmelt.potentials.labelling import formatted, relabelled
from sigmelt.potentials.loading import load_potential
from training_fixtures import emt_frames, frame_of, write_frames


def coarse_table():
    fine = toy_table()
    arrays = {n: getattr(fine, n)[..., :-1:125] for n in ("embedding_eV", "density", "r_times_pair_eV_A")}
    return replace(fine, density_step=5.0, distance_step_A=0.375, **arrays)


def test_fuzzed_frames(tmp_path):
    calculator = EamCalculator(toy_table())
    path = write_frames(tmp_path / "a.extxyz", [frame_of(alloy(seed=n), calculator) for n in range(4)])

    def use():
        try:
            frames = dataset.read_usable([path], LabelKeys(), Tally())
        except SystemExit:
            return
        comparison = Comparison(lambda frame: relabelled(frame, calculator), None, False)
        assert all(formatted(*comparison.label(frame), {}) for frame in frames) and list(comparison.report())
        split_frames(
            dataset.without_duplicates(frames, print), (0.5, 0.25, 0.25), 0.1, np.random.default_rng(0), print
        )

    fuzz(tmp_path / "a.extxyz", use)


def test_fuzzed_tables(tmp_path):
    (path := tmp_path / "a.eam").write_text(format_eam_table(coarse_table()))
    fuzz(path, lambda: load_potential(str(path)).get_forces(alloy()), 60)


def test_fuzzed_configs(tmp_path):
    frames = emt_frames(1)
    (path := tmp_path / "a.yaml").write_text(
        "cut: 4.0\ntrainer: {max_epochs: 7}\nmodel:\n  r_max: ${cut}\n  type_names: [Cu, Au]\n  l_max: 1\n"
    )
    fuzz(path, lambda: recipe_for(frames, Training(config=path)), 10)


def test_a_table_from_fortran_on_windows_reads_alike(tmp_path):
    text = re.sub(r"e([+-])", r"D\1", format_eam_table(coarse_table()).replace(" 0.375", " 3.75e-1"))
    *head, rest = text.split("\n", 3)
    (tmp_path / "a").write_text("\r\n".join(["\ufeff", *head[1:], rest.replace("\n", "\r\n\r\n").rstrip()]))
    found = read_eam_table(tmp_path / "a")
    assert found.distance_step_A == 0.375
    np.testing.assert_array_equal(found.r_times_pair_eV_A, coarse_table().r_times_pair_eV_A)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:-5], "cut off in its last number"),
        (lambda text: text.replace("12 5.0", "12.5 5.0"), "a grid needs"),
        (lambda text: text.replace("12 5.0", "12 1e-320"), "a grid needs"),
        (lambda text: text.replace("e+01", "e+301", 1), "absurd"),
    ],
)
def test_a_table_that_would_be_misread_is_refused(tmp_path, damage, cause):
    (tmp_path / "a").write_text(damage(format_eam_table(coarse_table())))
    with pytest.raises(InputError, match=cause):
        read_eam_table(tmp_path / "a")
