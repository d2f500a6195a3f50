import pytest

from fuzzing import fuzz, mutated, mutated_hdf5
from readable import KINDS


@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_file_gives_a_result_or_an_input_error(tmp_path, kind):
    path, read = KINDS[kind](tmp_path / "run")
    fuzz(path, read, *((6, mutated_hdf5) if path.suffix == ".h5" else (20, mutated)))
