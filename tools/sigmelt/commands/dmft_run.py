"""dmft-run"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from libsigio import cli, defaults
from libsigio.errors import Exit, InputError


def main(
    runs: cli.Runs = None,
    command: Annotated[
        str | None,
        typer.Option(help="Start the solver with this, as in 'mpirun -np 8 abinit'. eDMFT needs it."),
    ] = None,
    jobs: Annotated[int, typer.Option("--jobs", "-j", min=1, help="Run this many folders at a time.")] = 1,
    fixed: Annotated[bool, typer.Option("--fixed", help="Do every solve that the input asks for.")] = False,
    error: cli.LabelError = defaults.ERROR_EV_PER_SITE,
    tolerance: cli.Tolerance = defaults.TOLERANCE,
    energy_tolerance: cli.EnergyTolerance = defaults.ENERGY_TOLERANCE_EV_PER_SITE,
    assume_idle: cli.AssumeIdle = False,
    plot: cli.RunsPlot = None,
    output: cli.Output = "-",
) -> Exit:
    """Run each folder's solver, and stop it cleanly once its energy is known to --error.

    After an interruption the exit status is 75, and the same command resumes.
    """
    from concurrent.futures import ThreadPoolExecutor, wait

    from libsigio.convergence import Rule
    from libsigio.storage.files import check_image_name, check_outputs, check_text_name
    from sigmelt.dmft.report import report
    from sigmelt.dmft.supervisor import Outcome, Plan, supervise
    from sigmelt.dmft.verdicts import assess

    try:
        words = shlex.split(command or "") or None
    except ValueError as fault:
        raise InputError("--command", str(fault).lower(), "Quote it as for a shell") from None
    folders = list({path.resolve(): path for path in cli.paths_or_stdin(runs)}.values())
    check_text_name(output)
    check_image_name(plot)
    check_outputs([output, plot], folders)
    plan = Plan(
        Rule(tolerance, energy_tolerance, error), words, fixed, assume_idle, cli.USER_ENVIRONMENT, say=cli.say
    )
    cli.on_stop_signal(plan.interrupt.set)

    def work(folder: Path) -> Outcome:
        return Outcome(interrupted=True) if plan.interrupt.is_set() else supervise(folder, plan)

    tally = cli.Tally()
    found = []
    interrupted = False
    with ThreadPoolExecutor(jobs) as pool:
        for folder, future in [(folder, pool.submit(work, folder)) for folder in folders]:
            # A signal that reaches a worker is handled only once this thread wakes.
            while not future.done():
                wait([future], timeout=0.1)
            with tally.item():
                outcome = future.result()
                if outcome.interrupted:
                    interrupted = True
                    cli.say(f"{folder}: interrupted; the same command resumes it")
                else:
                    found.append(assess(folder, plan.rule, outcome.failure))
                    found[-1].verdict.cpu_s = round(outcome.cpu_s, 2)
    code = report(found, output, plot, runs, tally) if found or not interrupted else Exit.RESUMABLE
    return Exit.RESUMABLE if interrupted else code


run = cli.entry_point(main)
