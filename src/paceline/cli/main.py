"""The `paceline` entry point, which registers the commands and turns errors into exit codes."""

import atexit
import contextlib
import os
import signal
import sys
from typing import Annotated

import typer

from paceline import __version__, notices, storage
from paceline.cli import demo, inference, shipping, training, tuning
from paceline.cli.console import prepare_streams, print_notice, show_notices
from paceline.errors import PacelineError, RankLost, explain_missing_library
from paceline.process import tune_process
from paceline.run.processes import is_first

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (
    *(demo.demo, training.check, training.init, training.train, tuning.tune, training.speed),
    *(inference.evaluate, inference.predict, inference.forecast, inference.generate, inference.explain),
    *(inference.audit, shipping.report, shipping.compare, shipping.drift, shipping.export, shipping.serve),
):
    app.command()(command)


def _show_version(requested: bool) -> None:
    if requested:
        print(f"paceline {__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Train, evaluate and ship neural models from the files you already have."""


def run(arguments: list[str]) -> int:
    """Run a command line, and return its exit code.

    The code is 0 for success, 2 for an error that the user can fix, 1 for any other error, and 128 plus the
    signal's number for an interruption.
    """
    show_notices()
    if not is_first():
        notices.logger.disabled = True
    command = typer.main.get_command(app)
    try:
        try:
            with (
                explain_missing_library(),
                storage.outputs.reserve(storage.outputs.STANDARD_OUTPUT),
                command.make_context("paceline", arguments) as context,
            ):
                command.invoke(context)
        finally:
            sys.stdout.flush()
    except PacelineError as error:
        print_notice(storage.redact(f"Error: {error}"))
        return 2
    except KeyboardInterrupt as interrupt:
        print_notice(str(interrupt) or "Stopped.")
        return getattr(interrupt, "exit_code", 130)
    except MemoryError:
        print_notice(
            "Error: This machine ran out of memory. Stop other programs, or use less data or a smaller model."
        )
        return 2
    except RankLost as error:
        print_notice(f"Error: {error}")
        return 1
    except BrokenPipeError:  # The reader, such as `head`, has closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except typer.Exit as stop:
        return stop.exit_code
    except Exception as error:
        if hasattr(error, "show") and hasattr(error, "exit_code"):  # This is a usage error.
            error.show()
            return error.exit_code
        raise
    return 0


class _SignalInterrupt(KeyboardInterrupt):
    """A `KeyboardInterrupt` for another signal, which carries the matching exit code."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(signal_number).name}.")
        self.exit_code = 128 + signal_number


def _raise_interrupt(signal_number: int, frame: object) -> None:
    """Handle a signal as Ctrl-C is handled, so that partial files are removed and child processes end."""
    signal.signal(signal_number, signal.SIG_IGN)  # A second signal would interrupt the cleanup.
    raise _SignalInterrupt(signal_number)


def main() -> None:
    """Set up the process, run the command in `sys.argv`, and exit without the interpreter's slow teardown."""
    tune_process()
    prepare_streams()
    for name in ("SIGTERM", "SIGHUP"):
        signal_number = getattr(signal, name, None)
        if signal_number and signal.getsignal(signal_number) == signal.SIG_DFL:
            signal.signal(signal_number, _raise_interrupt)
    code = run(sys.argv[1:])
    # Everything is saved by now, and tearing down torch would cost another half second.
    with contextlib.suppress(OSError):
        sys.stderr.flush()
    atexit._run_exitfuncs()
    os._exit(code)
