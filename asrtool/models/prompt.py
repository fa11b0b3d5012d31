"""The control tokens of a decoder that is told its language and task, as Whisper is."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from asrtool.config import Config

Task = Literal["transcribe", "translate"]


class PromptConfig(Config):
    """Token ids that an imported decoder reads before the text, or must not write."""

    languages: dict[str, int] = {}  # noqa: RUF012
    task: tuple[int, ...] = ()  # they follow the language; the last one asks for no timestamps
    translate: NonNegativeInt | None = None  # takes the place of the task's first token, to ask for English
    previous: NonNegativeInt | None = None  # opens the text that came before the audio
    timestamps: PositiveInt | None = None  # this id is the first encoder frame, and those above it the others
    never: tuple[int, ...] = ()
    never_first: tuple[int, ...] = ()
    never_from: PositiveInt | None = None  # this id and all above it are not text either
    no_speech: NonNegativeInt | None = None  # what the decoder would write first if nobody speaks
    # The layer and head of each cross-attention that follows the speech. Without any, the sharpest are used.
    alignment_heads: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = ()

    def tokens(self, language: str | None, task: Task = "transcribe") -> list[int]:
        """Those between the start and a text without timestamps."""
        asked = list(self.task)
        if task == "translate" and self.translate is not None:
            asked[0] = self.translate
        return [self.languages[language], *asked] if language and self.languages else asked
