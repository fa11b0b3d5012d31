"""`asrtool data check`, `subset` and `combine`"""

from pathlib import Path
from typing import Annotated

import typer

from asrtool.cli import curate
from asrtool.cli.options import AllowCommands, SkipBad
from asrtool.cli.overwrite import Overwrite
from asrtool.errors import UserError

app = typer.Typer(
    help="Check, cut, join and build data directories.", no_args_is_help=True, rich_markup_mode=None
)


@app.command()
def check(
    data_dir: Path,
    tables_only: Annotated[bool, typer.Option("--tables-only", help="Open no audio or archives.")] = False,
    allow_commands: AllowCommands = False,
) -> None:
    """List every fault with its remedy, then hours, speakers, sample rates and durations."""
    from asrtool.data.audio import ReadOptions
    from asrtool.data.check import check_data_dir, summary
    from asrtool.data.scp import advice_on_paths

    found = check_data_dir(data_dir, ReadOptions(allow_commands=allow_commands), tables_only)
    for fault in found.faults:
        typer.echo(fault, err=True)
    print(summary(found), flush=True)
    if count := len(found.faults):
        listed = f"{data_dir} has {count} {'fault' if count == 1 else 'faults'}, listed above"
        raise UserError("\n".join(filter(None, [listed, advice_on_paths(data_dir)])))


@app.command()
def subset(
    data_dir: Path,
    out_dir: Path,
    ids: Annotated[Path | None, typer.Option(help="Keep the ids in this file's first column.")] = None,
    speakers: Annotated[Path | None, typer.Option(help="Keep the speakers listed in this file.")] = None,
    min_seconds: Annotated[float | None, typer.Option(min=0, help="Drop shorter utterances.")] = None,
    max_seconds: Annotated[float | None, typer.Option(min=0, help="Drop longer utterances.")] = None,
    first: Annotated[int | None, typer.Option(min=1, help="Keep the first N, in id order.")] = None,
    count: Annotated[int | None, typer.Option(min=1, help="Keep N, chosen at random.")] = None,
    hours: Annotated[float | None, typer.Option(min=0, help="Keep up to this much, at random.")] = None,
    seed: Annotated[int, typer.Option(help="The same seed makes the same random choice.")] = 0,
    allow_commands: AllowCommands = False,
    skip_bad: SkipBad = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a part of a data directory. The options apply in the order listed."""
    from asrtool.data import derived
    from asrtool.data.audio import ReadOptions

    selection = derived.Selection(ids, speakers, min_seconds, max_seconds, first, count, hours, seed)
    options = ReadOptions(allow_commands=allow_commands, skip_bad=skip_bad)
    kept = derived.subset(data_dir, out_dir, selection, options, overwrite)
    print(f"{out_dir}: {len(kept)} utterances")


@app.command()
def combine(out_dir: Path, data_dirs: list[Path], overwrite: Overwrite = False) -> None:
    """Join data directories into OUT_DIR, which comes first, as in Kaldi."""
    from asrtool.data import derived

    print(f"{out_dir}: {len(derived.combine(data_dirs, out_dir, overwrite))} utterances")


for command in (curate.audit, curate.segment, curate.label):
    app.command()(command)
