"""`asrtool prep`"""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from asrtool.cli.options import AllowCommands, SkipBad
from asrtool.cli.overwrite import Overwrite

Kind = Literal[
    "auto",
    "folder",
    "manifest",
    "kaldi",
    "lhotse",
    "huggingface",
    "librispeech",
    "commonvoice",
    "ksponspeech",
    "aishell",
    "an4",
    "demo",
]


def prep(
    kind: Annotated[Kind, typer.Argument(help="The layout of SOURCE.", metavar="KIND")],
    source: Annotated[Path, typer.Argument(help="The corpus. It is only read.")],
    data_root: Annotated[Path, typer.Argument(help="Gets one data directory for each set.")],
    split: Annotated[
        bool | None,
        typer.Option(
            "--split/--no-split",
            help="Hold out a dev and a test set where there is none. Default: if the source names no sets.",
        ),
    ] = None,
    normalize: Annotated[
        bool | None,
        typer.Option(
            "--normalize/--no-normalize",
            help="Lower-case the transcripts and drop punctuation. Default: only for commonvoice.",
        ),
    ] = None,
    transcript: Annotated[
        Literal["phonetic", "spelling"], typer.Option(help="Which side of KsponSpeech's pairs to keep.")
    ] = "phonetic",
    encoding: Annotated[
        str | None, typer.Option(help="Of the source's text files, such as cp949. Default: UTF-8.")
    ] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option(
            "--column",
            metavar="NAME=MEANING",
            help="A manifest's column is text, start, end_ms, channel, ignore or the like. Repeatable.",
        ),
    ] = None,
    allow_commands: AllowCommands = False,
    skip_bad: SkipBad = False,
    overwrite: Overwrite = False,
) -> None:
    """Turn a corpus into data directories, checking its tables and audio.

    KIND is folder (audio with .txt files beside it), manifest (CSV, TSV, JSON Lines or Parquet), kaldi,
    lhotse, huggingface, or auto for whichever of those SOURCE is; or else librispeech, commonvoice,
    ksponspeech, aishell, an4 or demo.
    """
    from asrtool.corpora.columns import parse_meanings
    from asrtool.corpora.corpus import Corpus
    from asrtool.corpora.prepare import prepare_corpus
    from asrtool.data.audio import ReadOptions

    path, unpacked = Path(os.path.abspath(source)), data_root.absolute() / "audio"
    corpus = Corpus(path, encoding, transcript, unpacked, parse_meanings(columns or ()))
    options = ReadOptions(allow_commands=allow_commands, skip_bad=skip_bad)
    normalize = kind == "commonvoice" if normalize is None else normalize
    sets = prepare_corpus(kind, corpus, data_root, options, split, normalize, overwrite)
    for name, utterances in sets.items():
        counts = [f"{len(utterances)} utterances", f"{len({u.speaker for u in utterances})} speakers"]
        if all(u.duration is not None for u in utterances):
            counts.append(f"{sum(u.duration or 0 for u in utterances) / 3600:.2f} hours")
        print(f"{data_root / name}: {', '.join(counts)}")
