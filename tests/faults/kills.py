"""Kills at random moments, and resumes that must be refused."""

import signal

from .jobs import CALLS, SAVED, WORK, Kill
from .states import check_said, differences, require, results, snapshot

STOPS = signal.SIGTERM, signal.SIGINT, signal.SIGUSR1


def _chosen(subject, by, rng):
    unbroken, number = subject.unbroken, rng.choice([signal.SIGKILL] * 7 + [*STOPS])
    if by == "byte":
        return Kill(by, rng.randrange(max(rng.choice(subject.sizes), 1)), signal.SIGXFSZ)
    if by in ("call", "work"):
        return Kill(by, rng.randint(1, unbroken.counts[CALLS if by == "call" else WORK]), number)
    return Kill(by, rng.uniform(0.1, 1) * (unbroken.cpu_s if by == "cpu" else subject.clock_s), number)


def kill_once(subject, rng, turn, tally):
    moments = ("work", *subject.moments) if subject.case.work else subject.moments
    kill = _chosen(subject, moments[turn % len(moments)], rng)
    flock = not subject.case.locks or rng.random() < 0.6
    tally.about = f"{kill}, {flock=}"
    job = subject.start(folder := subject.fresh(), kill, flock=flock).wait()
    if job.status in (-kill.number, 128 + kill.number, 75):
        tally.count("landed", kill.number.name, *([] if flock else ["no flock"]))
    else:
        require(job.status == subject.unbroken.status, f"its status is {job.status}: {job.said[-300:]}")
        subject.check_finished(folder)
    check_said(job)
    subject.check_interrupted(folder)
    done = results(snapshot(folder)) == results(subject.after)
    again = subject.rerun(folder, flock=flock)
    if subject.case.work and not done:
        # A journal and a polite stop keep all work. The unit that was in hand may be repeated.
        safe = job.counts[WORK if job.status == 75 or subject.case.work.endswith("complete") else SAVED]
        repeated = safe + again.counts[WORK] - subject.unbroken.counts[WORK]
        require(repeated <= 1, f"{repeated} units of finished work were done again")


def change_and_resume(subject, rng, turn, tally):
    kill = Kill("work", rng.randint(2, subject.unbroken.counts[WORK] - 1), rng.choice(STOPS))
    job = subject.start(folder := subject.fresh(), kill).wait()
    require(job.status == 75, f"after {kill} its status is {job.status}")
    stopped = snapshot(folder)
    for old, new in subject.case.changes:
        tally.about = command = subject.command.replace(old, new)
        job = subject.start(folder, command=command).wait()
        require(job.status == 2 and "checkpoint" in job.said, f"it was not refused: {job.said[-300:]}")
        require(not (changed := differences(snapshot(folder), stopped)), f"the refusal changed {changed}")
        tally.count("refused")
    subject.rerun(folder)
