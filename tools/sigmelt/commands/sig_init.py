"""sig-init"""

import os
from pathlib import Path
from typing import Annotated

import typer

from libsigio import cli
from libsigio.errors import Exit, InputError


def main(
    into: Annotated[
        str,
        typer.Option(
            metavar="FOLDER",
            help="Write into this run folder. {id} and {structure_hash} stand for the record's.",
        ),
    ],
    source: Annotated[
        str | None,
        typer.Argument(metavar="RECORDS", help="Read these starts or, with --cold, structures. - is stdin."),
    ] = None,
    template: Annotated[
        Path | None, typer.Option(metavar="INPUT", help="Create the folders from this ABINIT input.")
    ] = None,
    cold: Annotated[bool, typer.Option("--cold", help="Set up the code's own cold start instead.")] = False,
    relax: Annotated[
        bool, typer.Option(help="Relax the density on the frozen start before the first solve.")
    ] = True,
    mu_from: Annotated[
        Path | None, typer.Option(metavar="RECORDS", help="Take μ from these records of the same structures.")
    ] = None,
    allow_mismatch: Annotated[
        bool,
        typer.Option(
            "--allow-mismatch",
            help="Accept a record of another state, and carry its Σ to the run's temperature, U and J.",
        ),
    ] = False,
    keep_far: Annotated[
        bool,
        typer.Option("--keep-far", help="Write a start even if it is so far off that a cold one is quicker."),
    ] = False,
    elements: cli.Elements = None,
    assume_idle: cli.AssumeIdle = False,
) -> Exit:
    """Write a start into each run folder, and print the folders."""
    from libsigio.records import read_sigmas
    from libsigio.storage.files import open_output
    from sigmelt.sig.folders import Settings, Writer, has_fields, read_subjects

    if cold and mu_from:
        raise InputError(
            "--mu-from", "a cold start takes no chemical potential", "Leave out one of the two options"
        )
    mu_records = list(read_sigmas(mu_from)) if mu_from else None
    write = Writer(Settings(into, template, cold, relax, mu_records, allow_mismatch, assume_idle, keep_far))
    tally = cli.Tally()
    only_folder = cold and source is None and template is None and not has_fields(into)
    types = cli.symbols_of(elements)
    subjects = [None] if only_folder else read_subjects(source or "-", cold, tally.fail, types)
    with open_output("-") as stream:
        for subject in cli.progress(subjects, "run"):
            line = b""
            with tally.item():
                folder, notes = write(subject)
                for note in notes:
                    cli.say(f"{folder}: {note}")
                line = os.fsencode(folder) + b"\n"
            stream.write(line)
            if stream.isatty():
                stream.flush()
    tally.stop_if_none_good()
    return tally.exit_code()


run = cli.entry_point(main)
