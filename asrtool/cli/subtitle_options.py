"""The options of the commands that write subtitles."""

from typing import Annotated

import typer

LINE_LENGTH, READING_SPEED = 42, 20.0

LineLength = Annotated[int, typer.Option(min=10, help="The most columns in a line of subtitles.")]
ReadingSpeed = Annotated[
    float, typer.Option(min=1, help="Characters a second: a subtitle stays so long, if the next one lets it.")
]
