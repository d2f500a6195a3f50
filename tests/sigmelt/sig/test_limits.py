"""The limits of docs/warm-start.md, with 600 MB of memory to spare."""

import gzip
import io
import json
import resource
import time
import zipfile

import h5py
import numpy as np
import psutil
import pytest

import toy
from commands import EXAMPLE
from libsigio.codes.text import MAX_INPUT_BYTES, MAX_SIGMA_BYTES
from libsigio.errors import InputError
from readable import KINDS, STRUCTURE
from sigmelt.sig.folders import Settings, Writer

# Joined gzip streams are one stream, so a gigabyte takes no time to write.
GIGABYTE = gzip.compress(b"# x\n" * 2**18) * 2**10


def refused(read, cause):
    before, began = resource.getrlimit(resource.RLIMIT_AS), time.process_time()
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 600 * 2**20, before[1]))
    try:
        with pytest.raises(InputError, match=cause):
            read()
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    assert time.process_time() - began < 5


@pytest.mark.parametrize(
    ("kind", "limit"),
    [
        ("abinit run.abi", MAX_INPUT_BYTES),
        ("edmft params.dat", MAX_INPUT_BYTES),
        ("edmft case.indmfi", MAX_INPUT_BYTES),
        ("dmftwdft INPUT.py", MAX_INPUT_BYTES),
        ("solid_dmft dmft_config.toml", MAX_INPUT_BYTES),
        ("edmft sig.inp", MAX_SIGMA_BYTES),
    ],
)
def test_a_file_that_unpacks_to_a_gigabyte(tmp_path, kind, limit):
    path, read = KINDS[kind](tmp_path / "run")
    path.write_bytes(gzip.compress(path.read_bytes()) + GIGABYTE)
    refused(read, f"larger than {limit >> 20} MB")


@pytest.mark.parametrize(
    ("kind", "old", "new", "cause"),
    [
        ("abinit run.abi", "natom 2", "natom 999999999", "natom is"),
        ("abinit run.abi", "dmft_nwlo 100", "dmft_nwlo 999999999", "at most 100000"),
        ("abinit *Self-omega*", " 5 ", " 999999999 ", "do not fit the header"),
        ("new edmft case.indmfl", "0 0 0 0 2", "0 0 0 0 -999999999", "Sigind"),
        ("dmftwdft sig.inp", "12 2", "999999999999 2", "header implies"),
        ("solid_dmft dmft_config.toml", "n_iw = 20", "n_iw = 999999999", "n_iw"),
        ("our a.extxyz", "2\n", "999999\n", "cut off"),
    ],
)
def test_a_text_file_that_claims_a_huge_size(tmp_path, kind, old, new, cause):
    path, read = KINDS[kind](tmp_path / "run")
    path.write_text(path.read_text().replace(old, new, 1))
    refused(read, cause)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("our a.h5", "records/offsets"),
        ("our a.h5", "index/0/fingerprint"),
        ("solid_dmft model.h5", "dft_input/rot_mat/0"),
        ("solid_dmft out/model.h5", "DMFT_results/last_iter/Sigma_freq_0/up_0/data"),
    ],
)
def test_a_dataset_that_claims_a_huge_size(tmp_path, kind, name):
    path, read = KINDS[kind](tmp_path / "run")
    with h5py.File(path, "r+") as file:
        del file[name]
        file.create_dataset(name, (2**30, 2), float, chunks=(8, 2))
    refused(read, "claims 17179869184 bytes")


def test_numpy_arrays_that_claim_a_huge_size(tmp_path):
    path, read = KINDS["our all.npz"](tmp_path / "run")
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<i8", "fortran_order": False, "shape": (2**36,)}
    )
    for size, cause in ((0, "cannot be used"), (2**30, "over 1 GB")):
        with zipfile.ZipFile(path, "w") as file:
            file.writestr("id.npy", header.getvalue())
            file.getinfo("id.npy").file_size += size
        refused(read, cause)


def test_a_record_with_too_many_coefficients(tmp_path):
    path, read = KINDS["our a.jsonl"](tmp_path / "run")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"legendre_eV": [[0.0] * 601] * 3}))
    refused(read, "601 Legendre coefficients")


def test_a_start_with_too_many_frequencies(tmp_path):
    path, _ = KINDS["new edmft params.dat"](tmp_path / "run")
    path.write_text(path.read_text().replace("[0.5,", "[99999,"))
    refused(lambda: Writer(Settings(str(path.parent), cold=True))(None), "100000 frequencies")


def test_a_start_with_too_many_values(tmp_path):
    text = (EXAMPLE / "run.abi").read_text().replace("100  dmft_nwli 1000", "99999  dmft_nwli 99999999")
    (tmp_path / "run.abi").write_text(text.replace("dmft_solv 5", "dmft_solv 2"))
    write = Writer(Settings(str(tmp_path / "new"), tmp_path / "run.abi", cold=True))
    refused(lambda: write(toy.frame(toy.structure_of(toy.atoms_of(STRUCTURE) * 3))), "675 functions")


def test_a_long_params_file_is_read_in_linear_time(tmp_path):
    path, read = KINDS["new edmft params.dat"](tmp_path / "run")
    path.write_text(path.read_text() + "a = 1\n" * 10_000 + "finish = 'x'\n")
    refused(read, "finish is not a number")
