"""The `planner` command. It imports a command's module only when that command is asked for.

No such module imports torch before its options are checked, so that a wrong one is refused at once.
"""

import errno
import logging
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path

from planner import __version__
from planner.support.errors import InputError, did_you_mean
from planner.support.terminal import plain_output

COMMANDS = {
    "demo": "generate a small town, then cache, train, simulate and report",
    "inspect": "summarise a dataset, cache, checkpoint or run",
    "cache": "build or complete the feature cache",
    "train": "train a model from the cache",
    "reinforce": "train a policy, or fine-tune a model, in the simulator",
    "test": "measure a checkpoint's open-loop errors on cached samples",
    "simulate": "run and score planners",
    "rescore": "score a run's saved rollouts again",
    "verify": "repeat a nuplan-devkit run, and compare every metric",
    "report": "write the HTML report of one run, or a comparison of several",
    "table": "print runs as a Markdown, CSV or LaTeX table",
    "export": "write a network as ONNX or .pt2, or convert a nuplan-devkit checkpoint",
}

_SWEEP_FLAGS = {"-m", "--multirun"}

SOME_FAILED, BAD_INPUT, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141


class ForTheDebugger(Exception):
    """Carries an error past the handlers that would make one line of it."""


def main(arguments: Sequence[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    return guarded(lambda: dispatch(command, rest))


def dispatch(command: str, arguments: Sequence[str]) -> int:
    if command in ("-h", "--help", "help"):
        print(_overview())
        return 0
    if command == "--version":
        print(f"planner {__version__}")
        return 0
    if command not in COMMANDS:
        raise InputError(
            f"{command} is no command; they are {', '.join(COMMANDS)}.{did_you_mean(command, COMMANDS)}"
        )
    module = import_module(f"planner.cli.{command}")
    if {"-h", "--help"} & set(arguments):
        from planner.cli.help import command_help

        print(command_help(command, module))
        return 0
    if _SWEEP_FLAGS & set(arguments):
        from planner.cli.sweep import sweep

        return sweep(command, module.Options, [word for word in arguments if word not in _SWEEP_FLAGS])
    from planner.cli.overrides import parse

    return int(module.run(parse(module.Options, arguments)))


def guarded(action: Callable[[], int]) -> int:
    """Runs a command with its messages on standard error, and turns what the user can mend into one line."""
    if sys.stdout is None:  # the command was started with it closed
        sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
    try:
        with plain_output():
            return _status_of(action)
    except ForTheDebugger as carrier:
        (error,) = carrier.args
    raise error


def _status_of(action: Callable[[], int]) -> int:
    messages = logging.getLogger("planner")
    handler = logging.StreamHandler()
    messages.addHandler(handler)
    messages.setLevel(logging.INFO)
    try:
        status = action()
        sys.stdout.flush()
        return status
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return BAD_INPUT
    except (FloatingPointError, ChildProcessError) as error:  # training diverged, or lost a process
        print(f"error: {error}", file=sys.stderr)
        return SOME_FAILED
    except BrokenPipeError:  # the reader has left, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except OSError as error:
        if error.filename is None and error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        where = error.filename or "writing failed"
        print(f"error: {where}: {error.strerror}. What was finished before is kept.", file=sys.stderr)
        return BAD_INPUT
    except SystemExit as error:  # no command raises it, and its status may be 0
        print(
            f"error: your code called sys.exit({error.code!r}) before the command was done.", file=sys.stderr
        )
        return SOME_FAILED
    except KeyboardInterrupt:
        print("Interrupted. What was finished before is kept.", file=sys.stderr)
        return INTERRUPTED
    finally:
        messages.removeHandler(handler)


def _overview() -> str:
    commands = "\n".join(f"  {name:10}{text}" for name, text in COMMANDS.items())
    return (
        "Train and score learned driving planners.\n\n"
        f"Usage: planner COMMAND [-m] [key=value ...]\n\n{commands}\n\n"
        "`planner COMMAND --help` shows a command's keys and an example. To begin, try `planner demo`."
    )
