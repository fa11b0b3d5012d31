"""The search options of the commands that take live audio."""

from pathlib import Path
from typing import Annotated, Any

import typer

Hotwords = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Favour these words or phrases, one a line.")
]
DecodeOverrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key of `decode`, such as beam=4. Repeatable."),
]


def decode_overrides(overrides: list[str] | None) -> dict[str, Any]:
    from asrtool.config import load_settings
    from asrtool.inference.options import DecodeOptions

    return load_settings(DecodeOptions, None, [text.removeprefix("decode.") for text in overrides or ()])
