"""Options of every command that reads audio."""

from typing import Annotated, Any

import typer


def _channel_option(words: tuple[str, ...], help: str) -> Any:
    def parse(text: str) -> int | str:
        if not text.isdecimal() and text not in words:
            raise typer.BadParameter(f"give a channel's number, counting from 0, or {' or '.join(words)}")
        return int(text) if text.isdecimal() else text

    return typer.Option("--channel", parser=parse, metavar="|".join(["N", *words]), help=help)


# These two give a number, a word or None, a union that typer cannot express.
Channel = Annotated[Any, _channel_option(("mean",), "Read this channel (from 0), or one mix of all.")]
Channels = Annotated[
    Any,
    _channel_option(
        ("each", "mean"),
        "Decode this channel (from 0), each apart, or one mix. [default: apart if their speech differs]",
    ),
]
Track = Annotated[
    int | None,
    typer.Option("--track", min=0, metavar="N", help="Read this audio track (from 0), not the default one."),
]
AllowCommands = Annotated[
    bool,
    typer.Option("--allow-commands", help="Run any command in wav.scp, not only the known read-only forms."),
]
SkipBad = Annotated[
    bool, typer.Option("--skip-bad", help="Leave out and list the utterances that cannot be read.")
]
