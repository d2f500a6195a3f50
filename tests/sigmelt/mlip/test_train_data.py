"""What mlip-train accepts, and how it divides it."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from in_process import shell
from libsigio.cli import Tally
from libsigio.errors import InputError
from libsigio.labelled import LabelKeys
from libsigio.reading.label_sources import check_one_source
from sigmelt.commands.mlip_train import main
from sigmelt.mlip.fit import dataset
from sigmelt.mlip.fit.split import split_frames
from training_fixtures import alloy, atoms_of, frame_of, write_frames


def independent(count, **options):
    return [frame_of(alloy(seed, **options), id=str(seed)) for seed in range(count)]


def divided(frames, seed=0, shares=(0.8, 0.1, 0.1), said=None):
    return split_frames(
        frames, shares, 0.1, np.random.default_rng(seed), (said if said is not None else []).append
    )


def ids(frames):
    return [frame.id for frame in frames]


def test_independent_frames_are_split_80_10_10_as_the_seed_says():
    frames = independent(50)
    sets = divided(frames)
    assert [len(part) for part in sets] == [40, 5, 5]
    assert sorted(ids([frame for part in sets for frame in part])) == sorted(ids(frames))
    assert ids(sets.test) == ids(divided(frames).test) != ids(divided(frames, seed=1).test)


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_shaken_turned_reordered_and_repeated_copies_stay_with_their_original(seed):
    rng, frames = np.random.default_rng(seed), []
    for original in independent(30):
        shaken, turned = atoms_of(original), atoms_of(original)[rng.permutation(8)]
        shaken.rattle(0.02, rng=rng)
        shaken.wrap()
        turned.rotate(70, rng.normal(size=3), rotate_cell=True)
        turned.translate(rng.normal(size=3))
        repeated = atoms_of(original).repeat((1, 2, 1))
        frames += [original, *(frame_of(atoms, id=original.id) for atoms in (shaken, turned, repeated))]
    sets = divided([frames[index] for index in rng.permutation(len(frames))], seed)
    assert [len(part) for part in sets] == [96, 12, 12]
    assert not any(set(ids(a)) & set(ids(b)) for a, b in combinations(sets, 2))


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_a_trajectory_is_cut_with_gaps_between_the_sets(seed):
    start, rng = frame_of(alloy(0, repeats=(2, 2, 2))), np.random.default_rng(seed)
    walk_A = np.cumsum(rng.normal(0, 0.035, (200, 32, 3)), 0)
    sets = divided([replace(start, positions_A=start.positions_A + moved) for moved in walk_A], seed)
    assert len(sets.training) >= 152 and min(len(sets.validation), len(sets.test)) >= 7
    for first, second in combinations(sets, 2):
        a, b = (np.array([frame.positions_A for frame in part]) for part in (first, second))
        assert np.sqrt(np.square(a[:, None] - b).sum(3).mean(2)).min() > 0.099


def test_the_only_frame_of_an_element_is_trained_on():
    frames = [*independent(4), frame_of(alloy(9, elements=["Ag"]), id="silver")]
    assert all("silver" in ids(divided(frames, seed).training) for seed in range(12))


def test_cold_frames_are_split_more_finely_and_one_structure_is_not():
    start, rng, said = frame_of(alloy(0)), np.random.default_rng(0), []
    cold = [replace(start, positions_A=start.positions_A + rng.normal(0, 0.02, (8, 3))) for _ in range(20)]
    assert all(divided(cold, said=said))
    assert "the frames are so alike" in said[0]
    with pytest.raises(InputError, match="--split 100/0/0"):
        divided([start] * 20)
    assert len(divided([start], shares=(1, 0, 0)).training) == 1


def test_of_duplicates_the_one_with_most_labels_is_kept_and_their_disagreement_is_told():
    first, other = independent(2)
    wrapped = first.positions_A + first.cell_A[0]
    again = replace(first, positions_A=wrapped, energy_eV=0.016, forces_eV_per_A=np.ones((8, 3)), id="again")
    said = []
    assert ids(dataset.without_duplicates([first, other, again], said.append)) == ["again", "1"]
    assert said == ["removed 1 duplicate frame; their energies differ by up to 2 meV/atom"]


@pytest.mark.parametrize(
    ("first", "second", "named"),
    [
        ({"labelled_by": "abinit DFT+DMFT"}, {}, "labelled_by"),
        ({"energy_kind": "internal"}, {"energy_kind": "potential"}, "energy_kind"),
        (
            {"electronic_temperature_K": "5000"},
            {"electronic_temperature_K": "6000"},
            "electronic_temperature_K",
        ),
        (
            {"labelled_by": "a", "potential_identity": "1"},
            {"labelled_by": "a", "potential_identity": "2"},
            "by",
        ),
        (
            {"labelled_by": "a", "potential_identity": "1"},
            {"labelled_by": "b", "potential_identity": "1"},
            None,
        ),
        ({"electronic_temperature_K": "5000"}, {"Electronic_Temperature_K": "5000.0"}, None),
    ],
)
def test_labels_of_different_sources_are_not_pooled(first, second, named):
    frames = [replace(frame, info=info) for frame, info in zip(independent(2), (first, second), strict=True)]
    if named:
        with pytest.raises(InputError, match=rf"{named} is (?s:.*)--pool"):
            check_one_source(frames)
    else:
        check_one_source(frames)


def test_each_bad_frame_is_reported_and_the_rest_are_kept(tmp_path, capsys):
    good, bare, crowded, broken = independent(4)
    crowded.positions_A[5] = crowded.positions_A[2] + crowded.cell_A[1] + 0.05
    good = replace(good, stress_eV_per_A3=np.zeros((3, 3)))
    frames = [good, replace(bare, energy_eV=None), crowded, replace(broken, energy_eV=np.nan)]
    tally = Tally()
    (kept,) = dataset.read_usable([write_frames(tmp_path / "f.extxyz", frames)], LabelKeys(), tally)
    assert (kept.id, kept.stress_eV_per_A3, tally.bad) == ("0", None, 3)
    errors = capsys.readouterr().err
    assert "f.extxyz:11 (id '1'): it has neither an energy nor forces" in errors
    assert "f.extxyz:21 (id '2'): atoms 3 and 6 overlap" in errors
    assert "f.extxyz:31 (id '3'): a value of the frame's energy is not finite" in errors


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("fe.eam.fs", {}, "does not suit --model nequip"),
        ("no/fe.nequip.zip", {}, "folder does not exist"),
        ("fe.nequip.zip", {"plot": "fe.txt"}, "not that of an image"),
        ("fe.nequip.zip", {"test_frames": "f.extxyz"}, "it is an input"),
        ("fe.nequip.zip", {"start": "f.extxyz", "layers": 2}, "already fixes the architecture"),
    ],
)
def test_options_that_would_fail_later_are_refused_at_once(tmp_path, output, options, message):
    (tmp_path / "f.extxyz").touch()
    paths = {name: tmp_path / value if isinstance(value, str) else value for name, value in options.items()}
    with pytest.raises(InputError, match=message):
        main(tmp_path / output, [str(tmp_path / "f.extxyz")], **paths)


def test_the_command_refuses_bad_arguments_and_empty_input(tmp_path):
    for arguments, message in {
        "-o a.eam.fs --model eam --epochs 3": "no meaning for --model eam",
        "-o a.nequip.zip --split 80/10/20": "sum to 100",
        "-o a.nequip.zip": "<stdin>: there are no frames",
    }.items():
        assert message in shell(f"mlip-train {arguments}", tmp_path, ok=[2]).stderr
    assert not list(tmp_path.iterdir())
