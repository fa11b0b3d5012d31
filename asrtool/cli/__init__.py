"""The `asrtool` command. Each subcommand imports what it needs inside its function, to start quickly."""

import errno
import gc
import io
import logging
import sys

import typer

from asrtool.cli import (
    align,
    data,
    decode,
    export,
    feats,
    import_model,
    init,
    lm,
    plot,
    prep,
    score,
    serve,
    stream,
    train,
    tune,
)
from asrtool.errors import Stopped, UserError, is_out_of_memory
from asrtool.runtime.host import tune_process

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
app.command()(stream.stream)
app.command()(serve.serve)
app.command()(align.align)
app.command()(score.score)
app.command()(plot.plot)
app.command("import")(import_model.import_model)
app.command()(export.export)


@app.callback()
def _options() -> None:
    logger = logging.getLogger("asrtool")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)


def main() -> None:
    tune_process()
    # Imports make a million objects that stay. Full collections walk them all, again and again.
    gc.set_threshold(2000, 20, 200)
    for output in (sys.stdout, sys.stderr):
        if isinstance(output, io.TextIOWrapper):
            output.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(prog_name="asrtool")
    except Stopped as stopped:
        sys.exit(128 + stopped.signal)
    except Exception as error:
        if (message := _message(error)) is None:
            raise
        sys.exit(f"error: {message}")
    finally:
        gc.freeze()  # and so would the interpreter's exit


def _message(error: Exception) -> str | None:
    """For a fault in the user's input or machine. One of asrtool's own has none, and keeps its traceback."""
    if isinstance(error, UserError):
        return str(error)
    if is_out_of_memory(error):
        detail = f" ({str(error).strip()})" if str(error) else ""
        return f"out of memory{detail}; give the command more memory, or less input at a time"
    if isinstance(error, UnicodeEncodeError):
        start = error.object.rfind("\n", 0, error.start) + 1
        line = error.object[start:].partition("\n")[0]
        return f"{line[:300]}: this name is not {error.encoding} text; rename the file or folder"
    if not isinstance(error, OSError):
        return None
    if error.filename:
        return f"{error.filename}: {error.strerror}"
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return (
            f"{error.strerror}; make room for the output, and in the temporary folder, which TMPDIR chooses"
        )
    return str(error)
