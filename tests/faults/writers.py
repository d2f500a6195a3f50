"""Two commands at one target, with random pauses between their calls so that they interleave."""

from functools import cache

from .states import Broken, check_finished, check_said, require, snapshot


@cache
def _in_turn(subject):
    """Return what the two commands leave when one follows the other, in either order."""
    states = []
    for order in (1, -1):
        folder = subject.fresh()
        for command in [subject.command, subject.case.rival][::order]:
            subject.start(folder, command=command).wait()
        states.append(snapshot(folder))
    return states


def race_once(subject, rng, turn, tally):
    rival, flock = subject.case.rival, not subject.case.locks or turn % 2 == 0
    allowed, folder = _in_turn(subject) if rival else [], subject.fresh()
    tally.about = f"{flock=}"
    jobs = [subject.start(folder, command=c, flock=flock, jitter=rng.random()) for c in (None, rival)]
    for job in [job.wait() for job in jobs]:
        check_said(job)
        turned_away = job.status == 2 and ("another job" in job.said or "at work here" in job.said)
        require(job.status == subject.unbroken.status or (turned_away and not rival), job.said[-300:])
    tally.count("races")
    if not rival:
        return subject.check_finished(folder)
    try:
        check_finished(snapshot(folder), allowed[0])
    except Broken:
        check_finished(snapshot(folder), allowed[1])
