"""Submitting the manual's scripts, and stopping their jobs in mid-work."""

import re
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from commands import ROOT, shell

from .node import wait_for

SIGNALS = "TERM", "USR1", "KILL"


def write_scripts(folder):
    page = (ROOT / "docs" / "cluster.md").read_text()
    for text, name in re.findall(r"```bash\n((?:#!.*\n)?# (\w+\.sh)(?s:.*?))```", page):
        (folder / name).write_text(text)


def jobs_in(folder):
    lines = shell("scontrol --oneliner show job").stdout.splitlines()
    jobs = [dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines]
    return [job for job in jobs if job.get("WorkDir") == str(folder)]


def drain():
    wait_for(lambda: not shell("squeue -h").stdout, "the queue to empty", every_s=1)


def finished(folder, count, may_withhold=()):
    """Wait for the folder's jobs, and return them. Only those named may end with a result withheld."""
    drain()
    jobs = jobs_in(folder)
    assert len(jobs) == count, f"Slurm knows of {len(jobs)} jobs, not {count}"
    for job in jobs:
        withheld = job["JobName"] in may_withhold and job["ExitCode"] in ("1:0", "3:0")
        assert withheld or job["JobState"] == "COMPLETED", f"{job['JobState']}: see {job['StdOut']}"
    return jobs


def counted(jobs):
    return f"{len(jobs)} jobs, requeued {sum(int(job['Restarts']) for job in jobs)} times"


@dataclass
class Job:
    folder: Path
    id: str

    @classmethod
    def named(cls, folder, name, task=None):
        number = shell(f"squeue -h -t all -n {name} -o %F").stdout.split()[0]
        return cls(folder, f"{number}_{task}" if task else number)

    @property
    def log(self):
        with suppress(FileNotFoundError):
            return (self.folder / f"slurm-{self.id}.out").read_text()
        return ""

    def field(self, name):
        return shell(f"squeue -h -r -t all -j {self.id} -O {name}:99").stdout.strip()

    def processes(self):
        """The job script's shell, and then all that it started."""
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.name() == "slurm_script" and f"slurm-{self.id}.out" in _output_of(process):
                    return [process, *process.children(recursive=True)]
        raise AssertionError(f"job {self.id} ended before it could be stopped")

    def preempt(self, name, progress, after_s=0):
        """Once `progress()` has grown, stop the job by that signal, and wait until it is queued again."""
        before = progress()
        wait_for(lambda: progress() > before, f"job {self.id} to work", every_s=0.01)
        time.sleep(after_s)
        script, *work = self.processes()
        # Frozen, the command cannot finish while Slurm is on its way.
        _send(work, signal.SIGSTOP)
        restarts = self.field("RestartCnt")
        if name == "TERM":
            shell("sbatch -p urgent -c 2 -o /dev/null --wrap true", self.folder.parent)
        elif name == "USR1":
            shell(f"scancel --batch --signal=USR1 {self.id}")
            wait_for(lambda: _is_pending(work[0], signal.SIGUSR1), "the script to pass USR1 on", 60, 0.05)
            _send(work, signal.SIGCONT)
        else:
            # As when a node is lost: nothing is warned, and the script has no say.
            script.suspend()
            _send(work, signal.SIGKILL)
            shell(f"scontrol requeue {self.id}")
        wait_for(lambda: self.field("RestartCnt") != restarts, f"{name} to requeue job {self.id}", 120)
        wait_for(lambda: not script.is_running(), f"job {self.id} to stop", 120, 0.05)


def _output_of(process):
    return str(Path(f"/proc/{process.pid}/fd/1").resolve())


def _send(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _is_pending(process, number):
    mask = re.search(r"ShdPnd:\s*(\w+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    return int(mask, 16) >> (number - 1) & 1
