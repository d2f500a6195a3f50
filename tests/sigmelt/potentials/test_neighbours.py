import numpy as np
import pytest
from ase import Atoms
from ase.neighborlist import neighbor_list
from hypothesis import given
from hypothesis import strategies as st

from libsigio.errors import InputError
from potential_fixtures import hcp_iron
from sigmelt.potentials.neighbours import SkinList, check_apart, find_pairs


def canonical(centres, others, vectors):
    rows = np.column_stack([centres, others, vectors])
    return rows[np.lexsort(rows.round(6).T)]


def listed(pairs, cutoff):
    """The pairs of a SkinList that are within the cutoff now."""
    homes = np.concatenate([np.repeat(slab.homes, np.diff(slab.offsets)) for slab in pairs.slabs])
    others = np.concatenate([slab.others for slab in pairs.slabs])
    vectors = pairs.points_A[others] - pairs.points_A[homes]
    near = np.linalg.norm(vectors, axis=1) < cutoff
    return canonical(pairs.owners[homes][near], pairs.owners[others][near], vectors[near])


@given(st.integers(0, 10**6), st.integers(1, 12), st.tuples(*[st.booleans()] * 3))
def test_pairs_are_those_of_ase(seed, n_atoms, pbc):
    random = np.random.default_rng(seed)
    cell = np.diag(random.uniform(1.5, 9, 3)) + np.triu(random.uniform(-3, 3, (3, 3)), 1)
    atoms = Atoms(n_atoms * "H", random.uniform(-9, 9, (n_atoms, 3)), cell=cell, pbc=pbc)
    found = find_pairs(atoms.positions, cell, 4.0, pbc)
    assert (np.diff(found.centres) >= 0).all()
    np.testing.assert_allclose(canonical(*found), canonical(*neighbor_list("ijD", atoms, 4.0)), atol=1e-9)


@pytest.mark.parametrize("repeats", [1, (5, 3, 3)])
def test_a_half_list_has_each_pair_once_although_atoms_lie_on_the_bins_edges(repeats):
    atoms = hcp_iron(repeats, shift_A=0)
    i, j, vectors = find_pairs(atoms.positions, atoms.cell.array, 5.0, half=True)
    both = canonical(np.r_[i, j], np.r_[j, i], np.r_[vectors, -vectors])
    np.testing.assert_allclose(
        both, canonical(*find_pairs(atoms.positions, atoms.cell.array, 5.0)), atol=1e-9
    )


def test_an_absurdly_skewed_cell_of_the_same_lattice_gives_the_same_pairs():
    atoms = hcp_iron(1)
    skewed = np.array([[1, 0, 0], [300, 1, 0], [-70, 500, 1]]) @ atoms.cell.array
    first, second = (
        canonical(*find_pairs(atoms.positions, cell, 5.0)) for cell in (atoms.cell.array, skewed)
    )
    np.testing.assert_allclose(first, second, atol=1e-7)


def test_a_huge_vacuum_costs_nothing():
    found = find_pairs(np.array([[0, 0, 0], [1, 0, 0], [9e4, 0, 0]]), 1e6 * np.eye(3), 2.0)
    assert found.centres.tolist() == [0, 1]


@pytest.mark.parametrize(("shift_A", "strain"), [(0.03, 0), (0, -0.012), (0.02, -0.005)])
def test_a_reused_list_misses_no_pair(shift_A, strain):
    atoms, random = hcp_iron((4, 2, 2)), np.random.default_rng(0)
    pairs = SkinList(4.0, 0.5, half=False, atoms_per_thread=10)
    pairs.threads = 3
    for _ in range(20):
        atoms.set_cell(atoms.cell @ (np.eye(3) + strain * np.triu(np.ones(3)) / 1.5), scale_atoms=True)
        atoms.positions += random.normal(0, shift_A, atoms.positions.shape)
        pairs.update(atoms.positions, atoms.cell.array)
        fresh = canonical(*find_pairs(atoms.positions, atoms.cell.array, 4.0))
        np.testing.assert_allclose(listed(pairs, 4.0), fresh, atol=1e-9)
    assert 1 < pairs.builds < 8


@pytest.mark.parametrize(
    ("positions", "cell", "cause"),
    [
        ([[0, 0, np.nan]], 3 * np.eye(3), "not finite"),
        ([[0, 0, 0]], np.diag([3, 3, 0]), "no volume"),
        ([[0, 0, 0]], 0.05 * np.eye(3), "neighbours"),
        (np.zeros((10**5, 3)), 200 * np.eye(3), "neighbours"),
        ([[0, 0, 0]], np.diag([1e-5, 1e3, 1e3]), "too thin"),
    ],
)
def test_impossible_cells_are_refused(positions, cell, cause):
    with pytest.raises(InputError, match=cause):
        find_pairs(np.array(positions, float), cell, 5.0)


def test_an_atom_on_anothers_image_is_named():
    with pytest.raises(InputError, match="atoms 1 and 3 overlap"):
        check_apart(np.array([[0, 0, 0], [1, 1, 1], [3, 0, 6.001]]), 3 * np.eye(3))
