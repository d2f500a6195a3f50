import numpy as np
import pytest
from ase.io import write
from ase.neighborlist import neighbor_list
from msgspec.structs import replace

import toy
from commands import EXAMPLE
from crystals import rattled_fe
from in_process import records_of, shell
from libsigio.archive import write_archive
from libsigio.errors import InputError
from libsigio.formats.sigma import sigma_from_dict, splittings_eV
from libsigio.frames import parse_frames
from sigmelt.sig.collection import entry_of
from sigmelt.sig.learn.model import write_model
from sigmelt.sig.learn.prediction import Predictor
from sigmelt.sig.learn.training import train
from sigmelt.sig.scoring import compare

ORDERS = np.array([[1, 1, 1, 1], [1, -1, 1, -1], [-1, 1, 1, 1], [1, 1, 0, -1], [-1, -1, 1, 1]])


def polarised(seed, spins):
    """A p shell whose spins are split by 1 eV, plus a Heisenberg field, plus a tenth of the dynamic part."""
    structure = rattled_fe(seed)
    centres, others, lengths_A = neighbor_list("ijd", toy.atoms_of(structure), 3.5)
    field_eV = np.bincount(centres, spins[others] * (1 - lengths_A / 3.5) ** 2) / 4
    return toy.polarised(toy.record(structure, seed, momentum=1), spins + abs(spins) * field_eV, spins / 10)


@pytest.fixture(scope="module")
def model():
    return train(polarised(seed, ORDERS[seed % 5]) for seed in range(10))


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("magnetic")
    write_model(folder / "model", model)
    return folder


def predict(model, structure, spins):
    return next(Predictor(model, order=lambda _: dict(enumerate(spins)))([toy.frame(structure)]))


def save(path, structure, *orders):
    frames = [toy.atoms_of(structure) for _ in orders]
    for frame, moments in zip(frames, orders, strict=True):
        frame.set_initial_magnetic_moments(moments)
    write(path, frames)


def signs_of(fields):
    start = sigma_from_dict(fields, "start")
    return np.sign(list(splittings_eV(np.array(start.sigma_inf_eV), start.blocks).values())).tolist()


@pytest.mark.parametrize("spins", [[1, -1, -1, 1], [-1, -1, -1, -1], [0, 1, 1, -1]])
def test_an_order_that_was_not_trained_on_is_predicted(model, spins):
    truth = polarised(100, np.array(spins))
    found = compare(predict(model, truth.structure, spins), truth)
    # Leaving out the neighbours' spins would cost about 0.2 eV.
    assert found.start_eV < 0.02 and found.band_error < 0.005


def test_reversing_all_spins_exchanges_up_and_down(model):
    one, other = (toy.matrices_eV(predict(model, rattled_fe(100), sign * ORDERS[2])) for sign in (1, -1))
    np.testing.assert_allclose(one[0::2], other[1::2], atol=1e-12)
    np.testing.assert_allclose(one[1::2], other[0::2], atol=1e-12)


def test_a_ferromagnets_model_does_not_cover_an_antiferromagnet():
    model = train(polarised(seed, ORDERS[0]) for seed in range(6))
    like, unlike = (predict(model, rattled_fe(100, 29), spins).coverage for spins in ORDERS[:2])
    assert like > 0.8 and unlike < 0.5


def test_spins_come_from_the_frame_or_are_asked_for(folder, tmp_path):
    command = f"sig-predict a.extxyz --model {folder}/model"
    for moments in (2.2 * ORDERS[3], np.outer(ORDERS[3], [0, 1, 2])):
        save(tmp_path / "a.extxyz", rattled_fe(100), moments)
        assert signs_of(records_of(command, tmp_path)[0]) == ORDERS[3].tolist()
    for moments, cause in ((np.zeros(4), "directions"), (np.eye(4, 3), "not collinear")):
        save(tmp_path / "a.extxyz", rattled_fe(100), moments)
        assert cause in shell(command, tmp_path, ok=(2,)).stderr


def test_spins_come_from_the_template(tmp_path):
    text = (EXAMPLE / "corpus/fe.abi").read_text().replace("lpawu 2", "lpawu 1")
    (tmp_path / "run.abi").write_text(f"{text}nsppol 2  spinat 0 0 2  0 0 -2  0 0 -2  0 0 2\n")
    state = {"code": "abinit", "beta_per_eV": 2.3209}
    write_model(tmp_path / "model", train(replace(polarised(k, ORDERS[k]), **state) for k in range(5)))
    toy.save(tmp_path / "a.extxyz", [rattled_fe(100)])
    (start,) = records_of("sig-predict a.extxyz --model model --like run.abi", tmp_path)
    assert signs_of(start) == [1, -1, -1, 1]
    write_archive(tmp_path / "a.h5", [entry_of(replace(polarised(0, ORDERS[0]), code="edmft"))])
    (start,) = records_of("sig-retrieve a.extxyz --archive a.h5 --fallback model --like run.abi", tmp_path)
    assert signs_of(start) == [1, -1, -1, 1]


def test_selection_tells_orders_apart_but_not_an_order_from_its_reverse(folder, tmp_path):
    save(tmp_path / "a.extxyz", rattled_fe(100), ORDERS[1], -ORDERS[1], ORDERS[0])
    done = shell(f"sig-select a.extxyz -n 3 --model {folder}/model", tmp_path)
    assert [frame.id for frame in parse_frames(done.stdout, "chosen")] == ["0", "2"]


def test_a_record_with_one_spin_only_does_not_train():
    whole = [polarised(seed, ORDERS[0]) for seed in range(4)]
    with pytest.raises(InputError, match="fewer than 4"):
        train(replace(record, blocks=record.blocks[::2]) for record in whole)
