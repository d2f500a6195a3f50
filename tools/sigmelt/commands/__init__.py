"""One file for each command, named as it is: typer reads its `main`, and `run` is its entry point."""
