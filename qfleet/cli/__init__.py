"""The `qfleet` command. Each command imports what it needs when it runs, so that help and status are quick."""

import sys

import typer

from qfleet.cli import demonstrating, results, running, watching
from qfleet_core.errors import RunFailed, UsageError

app = typer.Typer(
    help="Distributed DQN training: Ray actors, sharded gRPC replay, one learner.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in running.app, watching.app, results.app, demonstrating.app:
    app.add_typer(commands)


def main() -> None:
    try:
        app(prog_name="qfleet")
    except (UsageError, RunFailed) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
