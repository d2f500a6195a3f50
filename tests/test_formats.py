import hashlib
import json
import re
from contextlib import nullcontext

import ase.io
import h5py
import jsonschema
import msgspec
import numpy as np
import pytest
from ase.build import bulk

import alloys
import toy
from commands import EXAMPLE, ROOT, read_records, records_of
from crystals import rattled_fe
from libsigio.errors import InputError
from libsigio.formats.jsonl import to_dict
from libsigio.formats.lattice_labels import read_labels
from libsigio.records import read_sigmas
from libsigio.structure import Structure, structure_hash
from schemas import TYPES, schema_of
from sigmelt.rhea.analysis.collection import decoration_of
from sigmelt.sig.learn.model import read_model
from sigmelt.sig.learn.prediction import Predictor
from sigmelt.sig.scoring import compare

FORMATS = ROOT / "formats"
SAMPLES = FORMATS / "samples"


def schema(name):
    return json.loads((FORMATS / f"{name}.schema.json").read_text())


def verdict(path, error):
    return nullcontext() if path.name.startswith("valid") else pytest.raises(error)


@pytest.mark.parametrize("name", TYPES)
def test_the_schema_is_current(name):
    assert schema(name) == schema_of(TYPES[name])


@pytest.mark.parametrize("name", sorted(set(TYPES) - {"sigma-archive", "sigma-model"}))
def test_the_page_has_every_field(name):
    pages = (FORMATS / f"{name}.md").read_text() + (FORMATS / "README.md").read_text()
    fields = {field for kind in schema(name)["$defs"].values() for field in kind["properties"]}
    assert fields <= set(re.findall(r"`(\w+)`", pages))


@pytest.mark.parametrize(
    "path", sorted([*SAMPLES.glob("sigma/*"), *SAMPLES.glob("sigma-archive/*")]), ids=lambda path: path.name
)
def test_the_reader_judges_the_samples(path):
    with verdict(path, InputError):
        assert list(read_sigmas(path))


@pytest.mark.parametrize("path", sorted([*SAMPLES.glob("*/*.json*"), *SAMPLES.glob("*/*.extxyz")]))
def test_the_schema_judges_the_samples(path):
    if path.suffix != ".extxyz":
        (fields,) = read_records(path.read_text())
    else:
        atoms = ase.io.read(path)
        fields = msgspec.to_builtins(atoms.info | atoms.calc.results, enc_hook=lambda value: value.tolist())
    with verdict(path, jsonschema.ValidationError):
        jsonschema.validate(fields, schema(path.parent.name))


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("sigma", "sig-encode done/feo-12.6 | sig-view --matsubara 3"),
        ("sigma", f"sig-retrieve new.extxyz --archive {SAMPLES}/sigma-archive/valid-whole.h5"),
        ("sigma-score", f"sig-score {SAMPLES}/sigma/valid-least.jsonl {SAMPLES}/sigma/valid-least.jsonl"),
        ("convergence", "dmft-converged done/feo-12.6"),
    ],
)
def test_the_commands_write_their_schema(name, command):
    (fields,) = records_of(command, EXAMPLE)
    jsonschema.validate(fields, schema(name))


def test_the_pages_sample_is_the_function_that_it_says():
    (record,) = records_of(f"sig-view {SAMPLES}/sigma/valid-least.jsonl --matsubara 5")
    omega_eV, real_eV, imag_eV = (np.ravel(values) for values in record["matsubara"].values())
    np.testing.assert_allclose(real_eV + 1j * imag_eV, 1.5 + 1 / (1j * omega_eV))


def test_a_stored_archive_holds_its_record_whole_and_where_the_page_says():
    path = SAMPLES / "sigma-archive/valid-whole.h5"
    (record,) = read_sigmas(SAMPLES / "sigma/valid-whole.jsonl")
    assert list(read_sigmas(path)) == [record]
    with h5py.File(path) as file:
        rows, columns = json.loads(file["records/json"][:].tobytes())["legendre_eV"]
        assert file["records/values"][: rows * columns].reshape(rows, columns).tolist() == record.legendre_eV
        jsonschema.validate(json.loads(file["index/0"].attrs["key"]), schema("sigma-archive"))


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("sigma-model/*.model")), ids=lambda path: path.name)
def test_a_stored_model_still_predicts_what_it_was_trained_for(path):
    with verdict(path, InputError):
        truth = toy.record(rattled_fe(100), momentum=1)
        (start,) = Predictor(read_model(path))([toy.frame(truth.structure)])
        # It had 0.08%, where the training mean has 2.2%. A changed feature would spoil that.
        assert compare(start, truth).band_error < 0.0013
        jsonschema.validate(to_dict(start), schema("sigma"))
        with h5py.File(path) as file:
            jsonschema.validate(json.loads(file["json"][:].tobytes()), schema("sigma-model"))


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("lattice-label/*")), ids=lambda path: path.name)
def test_the_label_reader_judges_the_samples(path):
    with verdict(path, InputError):
        (label,) = read_labels([path])
        np.testing.assert_allclose(decoration_of(label).ideal_A(2)[1], [[0, 0, 0], [1, 1, 1]])


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("lattice-surrogate/*")), ids=lambda path: path.name)
def test_a_stored_surrogate_still_corrects_what_it_was_fitted_to(path):
    ideal = bulk("Cu", "fcc", a=3.6, cubic=True) * (1, 2, 2)
    frame = alloys.as_frame(alloys.with_emt(alloys.disturbed(ideal, np.random.default_rng(100))))
    with verdict(path, InputError):
        (label,) = alloys.corrected([frame], surrogate=str(path))
        assert label.correction_meV_per_atom > 30 and label.uncertainty_meV_per_atom < 1
        assert label.e_lattice_eV_per_atom == pytest.approx(alloys.true_label(ideal)[0], abs=5e-4)


def test_the_hash_follows_its_recipe():
    structure = Structure.of(["Fe", "O"], 3 * np.eye(3), [[0, 0, 0], [1.5, 1.5, -0.75]])
    text = b"Fe O 3000 3000 3000 0 0 0 0 0 0 5000 5000 7500"
    assert structure_hash(structure) == hashlib.sha256(text).hexdigest()[:16]
