"""Arguments that the commands with a config or a model share."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from asrtool.errors import UserError

Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Change a config key, such as train.epochs=10. Repeatable."
    ),
]
Init = Annotated[
    str | None,
    typer.Option(
        metavar="MODEL", help="Fine-tune this model, with its features and tokens: --set init=MODEL."
    ),
]
Device = Annotated[str, typer.Option(help="auto (the GPU when there is one), cpu, cuda or cuda:N.")]
ModelDir = Annotated[
    Path, typer.Argument(help="A model directory, an ESPnet2 experiment directory or a Hugging Face name.")
]
Inputs = Annotated[
    list[Path],
    typer.Argument(
        metavar="INPUT...", help="Data directories, folders of audio, or audio files (the id is the stem)."
    ),
]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Let the model import the Python modules that its config names.")
]
Precision = Annotated[str, typer.Option(help="auto (the fastest that loses nothing), fp32, bf16 or int8.")]
PieceSeconds = Annotated[
    float | None, typer.Option(help="Cut long audio into pieces of at most this length.")
]
ChunkSeconds = Annotated[
    float | None, typer.Option(help="Run a streaming model in chunks of this length, as on live audio.")
]
Beam = Annotated[int | None, typer.Option(help="Hypotheses kept at each step.")]
Language = Annotated[str | None, typer.Option(help="For Whisper, such as en, ko or zh. [default: detected]")]
Lm = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="PATH",
        help="What `asrtool lm` wrote, or an ARPA file of words. Repeat it to use one over words and one "
        "over tokens. [default: MODEL/lm.arpa, if any]",
    ),
]
NoLm = Annotated[bool, typer.Option("--no-lm", help="Do without the model's own language model.")]
Hotwords = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Favour these words or phrases, one a line.")
]
DecodeOverrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key of `decode`, such as beam=4. Repeatable."),
]
Ensemble = Annotated[
    list[Path] | None,
    typer.Option(metavar="MODEL", help="Search with this model too; it has the same tokens. Repeatable."),
]
Nj = Annotated[int, typer.Option(min=1, max=100_000, help="Split the work into this many shards.")]
Cmd = Annotated[
    str,
    typer.Option(
        help="What runs the shards: local; 'slurm SBATCH_OPTIONS'; or a Kaldi launcher, such as queue.pl."
    ),
]
Shard = Annotated[
    str | None, typer.Option(metavar="I/N", help="Do only shard I of N, for a scheduler of your own.")
]
Merge = Annotated[bool, typer.Option("--merge", help="Only check and join the shards that --shard made.")]


def choose_lm(lm: list[Path] | None, no_lm: bool) -> list[Path] | Literal[False] | None:
    if lm and no_lm:
        raise UserError("--lm and --no-lm contradict each other; give one")
    return False if no_lm else lm or None


def decode_overrides(overrides: list[str] | None) -> dict[str, Any]:
    from asrtool.config import load_settings
    from asrtool.inference.options import DecodeOptions

    return load_settings(DecodeOptions, None, [text.removeprefix("decode.") for text in overrides or ()])
