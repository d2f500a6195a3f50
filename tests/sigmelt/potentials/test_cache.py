import os
from importlib.metadata import requires
from operator import attrgetter

import pytest

from commands import shell
from sigmelt.numerics import cache, jit

SCRIPT = """
import callee
from callee import part
from sigmelt.numerics.jit import kernel

@kernel
def whole(x):
    return part(x) + 1

print(whole(2), sum(whole.stats.cache_hits.values()))
"""
CALLEE = "from sigmelt.numerics.jit import kernel\n@kernel\ndef part(x):\n    return {} * x\n"


def test_kernels_are_kept_by_jobs_that_start_together_and_renewed_when_a_callee_changes(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "callee.py").write_text(CALLEE.format(10))
    run = "SIGMELT_CACHE=kept python -B script.py"
    assert shell(f"{run} >a & {run} >b; wait; cut -d' ' -f1 a b; {run}", tmp_path).stdout == "21\n21\n21 1\n"
    (tmp_path / "callee.py").write_text(CALLEE.format(20))
    assert shell(run, tmp_path).stdout == "41 0\n"


def test_a_kernel_whose_file_has_moved_is_compiled_again(tmp_path):
    for module in "old", "new":
        (path := tmp_path / f"{module}.py").write_text(CALLEE.format(10))
        done = shell(f"SIGMELT_CACHE=kept python -B -c 'import {module}; print({module}.part(2))'", tmp_path)
        assert done.stdout == "20\n"
        path.unlink()


@pytest.mark.parametrize(
    "name",
    [
        "caching.NullCache.load_overload",
        "caching.NullCache.save_overload",
        "cgutils.alloca_once_value",
        "cgutils.for_range_slice",
        "cgutils.get_or_insert_function",
        "compiler.CompileResult._rebuild",
        "compiler.CompileResult._reduce",
        "registry.cpu_target.target_context.codegen",
        "runtime.rtsys.initialize",
        "serialize.dumps",
    ],
)
def test_numba_still_has_the_private_parts_that_we_use(name):
    assert callable(attrgetter(name)(jit.numba.core))


def test_pip_may_bring_no_later_series_of_numba_than_the_one_tested():
    major, minor = map(int, jit.numba.__version__.split(".")[:2])
    (requirement,) = (line for line in requires("sigmelt") if line.startswith("numba"))
    assert f"<{major}.{minor + 1}" in requirement


def test_a_damaged_or_misnamed_entry_is_ignored(tmp_path, monkeypatch):
    monkeypatch.setenv("SIGMELT_CACHE", str(tmp_path))
    cache.store("a", b"content")
    assert cache.fetch("a") == b"content"
    (tmp_path / "b").write_bytes((tmp_path / "a").read_bytes())
    (tmp_path / "a").write_bytes((tmp_path / "a").read_bytes()[:-1])
    assert cache.fetch("a") is None and cache.fetch("b") is None


def test_without_a_writable_home_the_temporary_folder_serves_and_without_either_nothing_fails(
    tmp_path, monkeypatch
):
    (tmp_path / "file").touch()
    monkeypatch.delenv("SIGMELT_CACHE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    for temporary, kept in (tmp_path, b"content"), (tmp_path / "file", None):
        monkeypatch.setattr(cache.tempfile, "tempdir", str(temporary))
        cache.store("a", b"content")
        assert cache.fetch("a") == kept


@pytest.mark.parametrize(
    ("asked", "count"), [("", 4), ("2", 2), ("3,1", 3), ("64", 4), ("0", 4), ("many", 4)]
)
def test_the_thread_count_respects_affinity_and_the_environment(monkeypatch, asked, count):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 4)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert jit.thread_count() == count
