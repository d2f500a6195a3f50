from itertools import combinations

import numpy as np
import pytest
from ase.build import bulk
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import toy
from commands import shell
from crystals import rattled_fe, rattled_feo
from libsigio.frames import parse_frames, read_frames
from sigmelt.sig.fingerprint import SAME, distances, fingerprint
from sigmelt.sig.geometry.matching import match_structures
from sigmelt.sig.geometry.medoids import _greedy_start, choose_medoids
from sigmelt.sig.geometry.search import Index


def test_bcc_iron_has_libfps_values():
    values = fingerprint(toy.structure_of(bulk("Fe", a=2.87)))[0]
    np.testing.assert_allclose(values[:5], [1.20934766, *[0.19417608] * 3, 0.13615913], rtol=1e-6)
    assert len(values) == 15


def test_distances_between_published_frames_are_libfps(shared):
    prints = {
        f.id: fingerprint(f.structure) for f in read_frames(shared / "edmft/Fe_5000K_md/structures.extxyz")
    }
    found = [distances(prints["0"], prints[other][None], [4])[0] for other in "12"]
    assert found == pytest.approx([0.03864119, 0.07896637], abs=1e-6)


@given(st.integers(0, 999))
def test_a_disguised_or_doubled_crystal_is_the_same(seed):
    structure = rattled_fe(seed)
    atoms = toy.atoms_of(toy.disguised(structure, seed))
    atoms.set_cell([[1, 0, 0], [2, 1, 0], [0, -1, 1]] @ atoms.cell[:])
    for other in (atoms, atoms * (1, 2, 1)):
        assert distances(fingerprint(structure), fingerprint(toy.structure_of(other))[None], [4]) < SAME
    assert match_structures(structure, toy.structure_of(atoms))
    atoms.positions[0, 0] += 0.05
    assert not match_structures(structure, toy.structure_of(atoms))


@given(st.integers(0, 999), st.sampled_from([(1, 1), (4,), (7, 2)]))
def test_the_search_ranks_as_scipys_assignment_over_everything(seed, counts):
    random = np.random.default_rng(seed)
    query, *others = (random.random((120, 1, 6)) + random.random((120, sum(counts), 6)) / 3).astype(
        np.float32
    )
    element = np.repeat(range(len(counts)), counts)
    costs = [cdist(query, other) + 1e3 * (element[:, None] != element) for other in others]
    exact = [cost[linear_sum_assignment(cost)].mean() for cost in costs]
    found, order = zip(*Index(np.array(others), counts).ranked(query, counts), strict=True)
    assert list(order) == np.argsort(exact).tolist()
    np.testing.assert_allclose(found, np.sort(exact), atol=1e-6)


@given(st.integers(0, 999), st.integers(1, 3), st.booleans())
def test_no_swap_improves_the_medoids(seed, count, with_archive):
    points = np.random.default_rng(seed).random((13, 2))
    matrix, to_archive = cdist(points[1:], points[1:]), cdist(points[1:], points[:1])[:, 0]
    chosen = choose_medoids(matrix, count, to_archive if with_archive else None)

    def loss(medoids):
        return np.minimum(matrix[:, medoids].min(axis=1), to_archive if with_archive else np.inf).sum()

    swaps = [[*kept, new] for kept in combinations(chosen, count - 1) for new in range(12)]
    assert len(set(chosen)) == count and loss(chosen) <= min(map(loss, swaps)) + 1e-9


@given(st.integers(0, 999), st.integers(1, 20))
def test_the_greedy_start_is_that_of_summing_every_loss_anew(seed, count):
    points = np.random.default_rng(seed).random((25, 2)).round(1)  # coarse, for ties
    matrix, chosen = cdist(points, points), []
    for _ in range(count):
        nearest = matrix[:, chosen].min(axis=1, initial=np.inf)
        losses = np.minimum(matrix, nearest[:, None]).sum(axis=0)
        losses[chosen] = np.inf
        chosen.append(losses.argmin())
    assert _greedy_start(matrix, count) == chosen


def test_select_takes_one_of_each_cluster_that_the_archive_lacks(tmp_path):
    volumes_A3 = [10, 10.1, 10.2, 14, 14.1, 14.2, 20, 20.1, 20.2]
    structures = [rattled_feo(0, volume_A3) for volume_A3 in volumes_A3]
    toy.save(tmp_path / "all.extxyz", structures)
    toy.save(tmp_path / "a.h5", [toy.record(structures[4])])
    for options, expected in (
        ("-n 3", "147"),
        ("-n 2 --archive a.h5", "17"),
        ("-n 20 --archive a.h5", "01235678"),
    ):
        frames = parse_frames(shell(f"sig-select all.extxyz {options}", tmp_path).stdout, "chosen")
        assert "".join(frame.id for frame in frames) == expected
