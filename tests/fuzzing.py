"""Seeded mutation fuzzing: a damaged file must give a result or an InputError, and quickly.

SIGMELT_FUZZ sets the number of cases per parser. Case n depends only on n and the sample, so a long run
begins with the default one.
"""

import io
import os
import random
import re
import signal
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from libsigio.errors import InputError

CPU_SECONDS_PER_CASE = 10
NUMBER = re.compile(rb"[-+]?\d+\.?\d*(?:[eEdD][-+]?\d+)?")
WORD = re.compile(rb"[^\s,:=]+")
ODD_NUMBERS = [
    *b"0 -1 1 2 7 0.0 -0.0 0.5 nan inf -inf NaN 1e999 1e300 1e-320 1.0D+02 1,5 ******** 1/0".split(),
    *b"999999999 99999999999999999999 999999999*1 1e9".split(),
    b"9" * 5000,
    b"",
]
ODD_WORDS = [*b'null true None [] {} [[ ]] ( ) "" " \' # = * \\ , - . x'.split(), b"", "é²".encode()]
ODD_BYTES = [b"\0", b"\r", b"\n", b"\t", b"\x0c", b"\xff", b"\xef\xbb\xbf", b"[" * 2000]


class HangError(BaseException):
    """Not an Exception, so that no parser can catch it."""


def n_cases(default: int = 30) -> int:
    return int(os.environ.get("SIGMELT_FUZZ", default))


def mutated(sample: bytes, rng: random.Random) -> bytes:
    """Return the sample with one to three faults."""
    for _ in range(rng.choice([1, 1, 2, 3])):
        sample = _one_fault(sample, rng)
    return sample


def _one_fault(data: bytes, rng: random.Random) -> bytes:
    def place(count: int) -> int:
        # Headers decide how the rest is read, so half of the faults fall near the start.
        return int(count * rng.random() ** rng.choice([1, 5]))

    kind = rng.choice(["number"] * 4 + ["word"] * 2 + ["line"] * 3 + ["insert", "byte", "cut"])
    at = place(len(data))
    if kind in ("number", "word"):
        pattern, odd = (NUMBER, ODD_NUMBERS) if kind == "number" else (WORD, ODD_WORDS)
        found = pattern.search(data, at) or pattern.search(data)
        return data[: found.start()] + rng.choice(odd) + data[found.end() :] if found else data
    if kind == "line":
        lines = data.split(b"\n")
        first, other = place(len(lines)), place(len(lines))
        line = lines[first]
        lines[first : first + 1] = rng.choice(
            [[], [line, line], [lines[other]], [b"", line], [line[: place(len(line))]]]
        )
        return b"\n".join(lines)
    if kind == "insert":
        return data[:at] + rng.choice(ODD_BYTES) + data[at:]
    if kind == "byte":
        return data[:at] + rng.randbytes(1) + data[at + 1 :]
    return data[:at]


def mutated_hdf5(sample: bytes, rng: random.Random) -> bytes:
    """Return a valid HDF5 file with one member lost or changed. Changed bytes would test only the library."""
    buffer, names = io.BytesIO(sample), []
    with h5py.File(buffer, "r+") as file:
        file.visit(names.append)
        name = rng.choice(names)
        old = np.asarray(file[name][()] if isinstance(file[name], h5py.Dataset) else 0)
        attributes = dict(file[name].attrs)
        del file[name]
        odd = [-1, 0, 7, 10**15, np.nan, "text", np.zeros(0), np.ones((2, 3)), old[None], old.ravel()[1:]]
        if old.dtype == np.uint8:  # text
            odd = [np.frombuffer(mutated(old.tobytes(), rng), np.uint8)]
        elif old.dtype.kind in "if":
            odd += [0 * old, -old, old + 99, old * np.nan, old[1:] if old.ndim else old + 1]
        match rng.choice(["lost", "group", "huge", *["value"] * 7]):
            case "group":
                file.create_group(name)
            case "huge":
                file.create_dataset(name, (2**40,), float, chunks=(8,))
            case "value":
                file.create_dataset(name, data=rng.choice(odd)).attrs.update(attributes)
    return buffer.getvalue()


@contextmanager
def _time_limit() -> Iterator[None]:
    def expire(*_: object) -> None:
        raise HangError(f"no answer in {CPU_SECONDS_PER_CASE} s")

    # CPU time, so that a busy machine fails no test.
    previous = signal.signal(signal.SIGPROF, expire)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_PER_CASE)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def fuzz(
    path: Path,
    read: Callable[[], object],
    default_cases: int = 30,
    mutate: Callable[[bytes, random.Random], bytes] = mutated,
) -> None:
    """Damage the valid file at `path` again and again, and fail if `read` ever crashes or hangs.

    Each place that crashed is reported once, and its input is kept beside `path`, which is restored.
    """
    sample = path.read_bytes()
    read()  # the sample itself must load, or every case would be refused for the same reason
    faults: dict[str, tuple[int, bytes, str]] = {}
    for case in range(n_cases(default_cases)):
        damaged = mutate(sample, random.Random(case))
        path.write_bytes(damaged)
        try:
            with _time_limit():
                read()
        except InputError:
            pass
        except (Exception, HangError) as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [frame for frame in frames if re.search("/(libsigio|tools)/", frame.filename)] or frames
            where = f"{type(error).__name__} at {ours[-1].filename}:{ours[-1].lineno}"
            faults.setdefault(where, (case, damaged, str(error)[:200]))
    path.write_bytes(sample)
    report = []
    for where, (case, damaged, message) in faults.items():
        kept = path.with_name(f"case-{case}-{path.name}")
        kept.write_bytes(damaged)
        report.append(f"{where}: {message} (input: {kept})")
    assert not faults, "\n".join(report)
