"""The command line. It only parses and prints, and imports nothing heavy until a command runs."""

import errno
import signal
import sys
import warnings
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup

from dlstl.cli import adapt, cache, data, embed, evaluate, export, pretrain, report, review, search, transduce
from dlstl.cli.printing import print_notice, show_notices
from dlstl.errors import InputError, RunError


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _untyped_flags(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _untyped_flags(super().get_params(ctx))


def _untyped_flags(parameters: list[Any]) -> list[Any]:
    """Or the help would show `<bool>` beside each, as if it took a value."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


app = typer.Typer(
    cls=_Group,
    name="dlstl",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Try it: dlstl adapt --source printed --target handwritten",
)
for module in (adapt, pretrain, transduce, review, evaluate, report, embed, search, export, data, cache):
    app.command(module.__name__.rpartition(".")[2], cls=_Command, epilog=f"Example: {module.EXAMPLE}")(module.command)


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"dlstl {version('dlstl')}")
        raise typer.Exit


@app.callback()
def _start(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Adapt an image model from a labelled source to an unlabelled target."""
    from dlstl.processes import launched, together

    if context.invoked_subcommand in ("adapt", "pretrain", "embed"):
        context.with_resource(together())
    elif launched()[0]:  # under torchrun, the first process does any other command alone
        raise typer.Exit
    show_notices()


class Stopped(BaseException):
    """Raised by Ctrl-C and SIGTERM, so that files are closed and locks released on the way out."""


def _stop(number: int, _frame: object) -> None:
    raise Stopped(number)


def main() -> None:
    signal.signal(signal.SIGINT, _stop)
    signal.signal(signal.SIGTERM, _stop)
    warnings.filterwarnings("ignore", module=r"PIL\.")  # of damaged tags, which change nothing that is seen
    try:
        app()
    except Stopped as stopped:
        advice = " Progress is saved: give the same command again to go on."
        _leave(128 + stopped.args[0], "Stopped." + advice * (sys.argv[1:2] in (["adapt"], ["pretrain"])))
    except InputError as error:
        _leave(2, f"Error: {error}")
    except RunError as error:
        _leave(1, f"Failed: {error}")
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            _leave(1, f"Failed: {error.strerror}. Make room for the run and DLSTL_CACHE, then give the command again.")
        if error.filename:
            _leave(2, f"Error: {error.filename}: {error.strerror}.")
        _leave(1, f"Failed: {error}")
    except MemoryError:
        _leave(1, "Failed: out of memory. Use fewer images at a time, or lower model.size or a batch with --set.")


def _leave(code: int, message: str) -> NoReturn:
    print_notice(message)
    sys.exit(code)
