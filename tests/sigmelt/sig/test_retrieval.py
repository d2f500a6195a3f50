import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import toy
from crystals import rattled_fe, rattled_feo
from libsigio.archive import Archive
from libsigio.errors import InputError
from sigmelt.sig.options import Method
from sigmelt.sig.retrieval import Query, Retriever


@pytest.fixture(scope="module")
def retrieve(tmp_path_factory):
    path = tmp_path_factory.mktemp("archive") / "a.h5"

    def call(records, structure, keys=None, **options):
        with Archive(toy.save(path, records)) as archive:
            return Retriever(archive, Query(**options))(toy.frame(structure, **keys or {}))

    return call


@given(
    st.integers(0, 999), st.sampled_from(["cartesian", "wien2k"]), st.sampled_from(["cartesian", "wien2k"])
)
def test_sites_and_orbitals_arrive_in_the_targets_order_and_frame(retrieve, seed, donor_frame, frame):
    structure = rattled_fe(seed)
    truth = toy.record(toy.disguised(structure, seed), frame=frame)
    donors = [toy.record(rattled_fe(seed + 1), frame=donor_frame), toy.record(structure, frame=donor_frame)]
    start = retrieve(donors, truth.structure, like=truth)
    np.testing.assert_allclose(toy.matrices_eV(start), toy.matrices_eV(truth), atol=1e-5)
    assert (start.mu_eV, start.converged) == (pytest.approx(truth.mu_eV), False)


def test_a_doubled_cell_gets_a_donor_only_when_asked(retrieve):
    donor = toy.record(rattled_feo(0))
    doubled = toy.structure_of(toy.atoms_of(donor.structure) * (2, 1, 1))
    with pytest.raises(InputError, match="--other-cells"):
        retrieve([donor], doubled)
    start = retrieve([donor], doubled, other_cells=True)
    np.testing.assert_allclose(toy.matrices_eV(start), toy.matrices_eV(toy.record(doubled)), atol=1e-5)


@pytest.mark.parametrize(
    ("fields", "rule"),
    [
        ({"beta_per_eV": 5.8}, r"temperature differs \(2001 K, not 5002 K\)"),
        ({"U_eV": 6.0}, "interaction differs"),
        ({"momentum": 1}, "subspace differs"),
        ({"code": "abinit"}, "subspace differs"),
    ],
)
def test_a_donor_of_another_state_is_refused_by_its_rule(retrieve, fields, rule):
    structure = rattled_fe(0)
    wrong, right = toy.record(structure, "wrong", **fields), toy.record(rattled_fe(1), "right")
    with pytest.raises(InputError, match=rule):
        retrieve([wrong], structure, like=right)
    with pytest.raises(InputError, match="--like"):
        retrieve([wrong, right], structure)
    assert retrieve([wrong, right], structure, like=right).donors[0].id == "right"


def test_each_method_chooses_its_donors(retrieve):
    donors = [toy.record(rattled_feo(0, v), v, batch="far" if v == 16 else "near") for v in (11, 12, 14, 16)]
    target = rattled_feo(0, 12.5)

    def weights(**options):
        return {d.id: d.weight for d in retrieve(donors, target, {"batch": "far"}, **options).donors}

    assert weights() == {"12": 1} and weights(method=Method.batch) == {"16": 1}
    assert weights(method=Method.volume) == pytest.approx({"12": 0.75, "14": 0.25}, abs=1e-4)
    blend = retrieve(donors, target, method=Method.weighted, k=3).donors
    assert [d.weight * d.distance for d in blend] == pytest.approx([blend[0].weight * blend[0].distance] * 3)
    assert sum(d.weight for d in blend) == pytest.approx(1)
    with pytest.raises(InputError, match="a donor on each side"):
        retrieve(donors, rattled_feo(0, 17), method=Method.volume)


def test_mu_is_corrected_by_default_with_the_help_of_records_that_have_nothing_else(retrieve):
    def mu_eV(volume_A3):
        return float(30 - volume_A3)

    full = [toy.record(rattled_feo(k, v), k, mu_eV=mu_eV(v)) for k, v in enumerate(np.linspace(11, 15, 9))]
    empty = dict.fromkeys(["sigma_inf_eV", "legendre_eV", "couplings", "double_counting_eV"])
    records, target = [full[0], *(replace(record, **empty) for record in full[1:])], rattled_feo(50, 13.2)
    start = retrieve(records, target)
    assert (start.donors[0].id, start.mu_eV) == ("0", pytest.approx(mu_eV(13.2), abs=0.06))
    assert retrieve(records, target, correct_mu=False).mu_eV == mu_eV(11)
