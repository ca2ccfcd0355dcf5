"""The ``ngrc`` command: its options, and errors as one line."""

from __future__ import annotations

import argparse
import csv
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from ngrc import __version__
from ngrc._extras import extra

# What the library advises, and what a user of the command can do instead.
_ADVICE = {
    ', or pass on_divergence="nan" to keep the other series': "",
    "pass separate series as a list": "pass --no-time",
    "pass the parts as a list": "pass --no-time",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"ngrc: {message}; see {self.prog} --help\n")


def _kind(convert: Callable[[str], Any], what: str, valid: Callable[[Any], bool] = bool) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if valid(value := convert(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"needs {what}, got {text!r}")

    return parse


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="ngrc", description="Forecast a series in a CSV, TSV, Parquet or .npy file.")
    parser.add_argument("--version", action="version", version=f"ngrc {__version__}")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="COMMAND")
    forecast, fit, backtest, info = (
        verbs.add_parser(name, help=text, description=text)
        for name, text in (
            ("forecast", "write the next rows as CSV"),
            ("fit", "fit a model and save it"),
            ("backtest", "score a model on the last rows, against a linear one and the last value"),
            ("info", "describe a saved model"),
        )
    )
    share = _kind(float, "a number between 0 and 1", lambda value: 0 < value < 1)
    count = _kind(int, "a whole number above 0", lambda value: value > 0)
    names = _kind(lambda text: [name.strip() for name in next(csv.reader([text]))], "names")
    info.add_argument("model", metavar="MODEL")
    fit.add_argument("-o", "--output", required=True, metavar="MODEL", help="where to save the model")
    for verb in (forecast, backtest):
        verb.add_argument("--horizon", type=count, required=True, metavar="N", help="how many rows to forecast")
        verb.add_argument("-o", "--output", metavar="CSV", help="write here, and not to standard output")
        verb.add_argument("--model", help="use this saved model, and fit none")
        verb.add_argument("--plot", metavar="PICTURE", help="also draw a .png, .svg or .pdf")
    forecast.add_argument("--interval", type=share, metavar="COVERAGE", help="add bounds, as with 0.9")
    backtest.add_argument("--holdout", type=share, default=0.25, metavar="SHARE", help="of the rows (default: 0.25)")
    for verb in (forecast, fit, backtest):
        verb.add_argument("file", metavar="FILE", help="the series, or - for standard input")
        add = verb.add_argument_group("columns").add_argument
        add("--columns", type=names, default=[], metavar="A,B", help="what to forecast (default: all the others)")
        add("--drivers", type=names, default=[], metavar="U,V", help="inputs whose future is in the file's last rows")
        add("--time", metavar="NAME", help="the times (default: the dates, or a first column such as t or year)")
        add("--no-time", action="store_true", help="leave the times out, and take the rows as they stand")
        add = verb.add_argument_group(
            "settings", "A value, or several to search, as in 2,3. Chosen if left out."
        ).add_argument
        for name, text in (("k", "taps"), ("s", "rows between taps"), ("p", "degree")):
            add(f"--{name}", type=_kind(lambda text: [*map(int, text.split(","))], "whole numbers"), help=text)
        add("--alpha", type=_kind(lambda text: [*map(float, text.split(","))], "numbers"), help="ridge penalty")
        add("--driver-lag", type=int, choices=(0, 1), help="1 if a row depends only on earlier drivers")
        add = verb.add_argument_group("spelling", "Needed only when an error asks for one.").add_argument
        add("--date-format", metavar="FORMAT", help="as in %%d/%%m/%%Y")
        add("--decimal", choices=(".", ","), metavar="MARK", help="a point or a comma")
        add("--separator", metavar="MARK", help="what stands between cells")
        add("--encoding", default="utf-8", help="of a file with no byte-order mark (default: utf-8)")
        add("--missing", action="append", default=[], metavar="TEXT", help="one more spelling of a gap, such as -999")
        add("--header", action=argparse.BooleanOptionalAction, help="whether the first full row holds names")
        add("--blank-rows", choices=("gap", "skip"), help="what they are, in a file with no times")
    return parser


def _run(options: argparse.Namespace) -> None:
    paths = [
        os.path.realpath(path) for name in ("file", "model", "output", "plot") if (path := vars(options).get(name))
    ]
    if twice := [path for path in paths if paths.count(path) > 1 and not path.startswith("/dev/")]:
        raise ValueError(f"{twice[0]} is named twice, and would be overwritten; choose another output")
    with extra("cli"):
        import polars as pl

        from ngrc import _commands

        try:
            getattr(_commands, options.verb)(options)
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"{options.file}: {error}") from error
    sys.stdout.flush()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and give its exit status."""
    options = _parser().parse_args(arguments)
    try:
        _run(options)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has had enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, TypeError, OSError, RuntimeError, MemoryError, ImportError, LookupError, EOFError) as error:
        named = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}" if named else str(error)  # type: ignore[union-attr]
        for advice, instead in _ADVICE.items():
            message = message.replace(advice, instead)
        print("ngrc:", *message.split(), file=sys.stderr)
        return 1
    return 0
