"""The `asrtool` command. Each subcommand imports what it needs inside its function, to start quickly."""

import gc
import io
import logging
import sys

import typer

from asrtool.cli import align, data, decode, feats, import_model, init, lm, plot, prep, score, train, tune
from asrtool.errors import Stopped, UserError

app = typer.Typer(
    help="End-to-end speech recognition in the Kaldi recipe style.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(init.init)
app.command()(prep.prep)
app.add_typer(data.app, name="data")
app.command()(feats.feats)
app.command()(train.train)
app.command()(lm.lm)
app.command()(tune.tune)
app.command()(decode.decode)
app.command()(align.align)
app.command()(score.score)
app.command()(plot.plot)
app.command("import")(import_model.import_model)


@app.callback()
def _options() -> None:
    logger = logging.getLogger("asrtool")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)


def main() -> None:
    # Imports make a million objects that stay. Full collections walk them all, again and again.
    gc.set_threshold(2000, 20, 200)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(prog_name="asrtool")
    except Stopped as stopped:
        sys.exit(128 + stopped.signal)
    except UserError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
    finally:
        gc.freeze()  # and so would the interpreter's exit
