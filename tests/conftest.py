import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

# The matrices are small, and the tests already run side by side.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# Compiled kernels go beside the other build products, not into the home folder.
os.environ.setdefault("SIGMELT_CACHE", str(Path(__file__).resolve().parents[1] / "build" / "cache"))

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared():
    """Real files of the outside programs, which are kept beside the repository."""
    if not SHARED.is_dir():
        pytest.skip("../shared/data is absent")
    return SHARED


@pytest.fixture
def copy_of(shared, tmp_path):
    """Make a writable copy of a shared folder."""

    def copy(relative, name=None):
        target = tmp_path / (name or Path(relative).name)
        shutil.copytree(shared / relative, target, copy_function=shutil.copyfile)
        for path in [target, *target.rglob("*/")]:
            path.chmod(0o755)
        return target

    return copy
