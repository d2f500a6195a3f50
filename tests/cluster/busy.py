"""python busy.py FILE COMMAND...: run the command, and write how many threads it kept busy at a time.

That is the CPU time of all its threads over that of the busiest, second by second. Unlike CPU time over
wall time, it also shows threads that take turns on one processor.
"""

import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil


def _cpu_s_by_thread():
    times = Counter()
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.name() != "strace":
                times.update({t.id: t.user_time + t.system_time for t in process.threads()})
    return times


def main(target, *words):
    child, earlier, total_s, busiest_s = subprocess.Popen(words), Counter(), 0.0, 0.0
    while child.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            child.wait(1)
        now = _cpu_s_by_thread()
        # On a loaded machine a second may hold one thread's turn only.
        if sum(spent := (now - earlier).values()) > 0.2:
            earlier, total_s, busiest_s = now, total_s + sum(spent), busiest_s + max(spent)
    Path(target).write_text(f"{total_s / busiest_s:.2f}" if busiest_s else "0")
    return child.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
