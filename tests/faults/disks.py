"""A disk that fills: a small tmpfs where one can be mounted, and else a limit on the size of files."""

import os
import re
import subprocess
from contextlib import contextmanager, suppress

from .states import check_said, require

_PAGE = 4096


@contextmanager
def small_disk(folder):
    """Yield `folder` as a file system of its own, or None."""
    folder.mkdir(exist_ok=True)
    with suppress(FileNotFoundError):
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "none", folder], capture_output=True)
    if not os.path.ismount(folder):
        yield None
        return
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def _check_message(job):
    check_said(job)
    require(job.status in (2, 3), f"its status is {job.status}: {job.said[-300:]}")
    named = re.findall(r"error: (.+): (?:No space left on device|File too large)", job.said)
    require(len(named) == 1 and "/." not in named[0].replace("/.sigmelt", ""), f"unclear: {job.said[-300:]}")


def fill_once(subject, rng, turn, tally):
    """The first trial has no room at all. The others have some of what is needed."""
    with small_disk(subject.root / "disk") as disk:
        folder = subject.fresh(disk and disk / "trial")
        room = turn and rng.randrange(sum(subject.sizes) if disk else max(subject.sizes))
        tally.about = f"{room} bytes free"
        if disk:
            with (disk / "filler").open("wb") as filler:
                os.posix_fallocate(filler.fileno(), 0, (os.statvfs(disk).f_bavail - room // _PAGE) * _PAGE)
        job = subject.start(folder, limit=None if disk else room).wait()
        if job.status == subject.unbroken.status:
            subject.check_finished(folder)
            return
        tally.count("disk full")
        subject.check_interrupted(folder)
        _check_message(job)
        if disk:
            (disk / "filler").unlink()
        subject.rerun(folder)


def fill_stdout(subject, rng, turn, tally):
    tally.about = command = re.sub(r" -o \S+", "", subject.command)
    job = subject.start(subject.fresh(), command=command, stdout="/dev/full").wait()
    tally.count("stdout full")
    _check_message(job)
