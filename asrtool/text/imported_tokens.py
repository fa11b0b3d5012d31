"""The tokens of an imported model, in the `tokenizers` library's format."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import tokenizers

from asrtool.errors import UserError
from asrtool.text.normalize import nfc
from asrtool.text.tokens import BLANK, BOUNDARY, UNKNOWN, ImportedConfig, Tokenizer, Vocabulary

TOKENIZER_FILE = "tokenizer.json"


class ImportedTokenizer(Tokenizer):
    def __init__(self, config: ImportedConfig, inner: tokenizers.Tokenizer) -> None:
        super().__init__([inner.id_to_token(index) or "" for index in range(inner.get_vocab_size())])
        self.vocabulary = Vocabulary(len(self.pieces), config.blank, config.start, config.end)
        self._inner, self._leading_space = inner, config.leading_space
        added = inner.get_added_tokens_decoder()
        self._control = {config.blank, config.start, config.end}
        self._control |= {index for index, token in added.items() if token.content.startswith("<|")}
        inner.encode_special_tokens = True  # a transcript that spells one stays text

    @classmethod
    def load(cls, config: ImportedConfig, directory: Path) -> "ImportedTokenizer":
        path = directory / TOKENIZER_FILE
        try:
            return cls(config, tokenizers.Tokenizer.from_buffer(path.read_bytes()))
        except ValueError:
            raise UserError(f"{path}: the file is damaged; copy the model directory again") from None

    @cached_property
    def _letters(self) -> str:
        return "".join(piece for piece in self.pieces if not piece.startswith("<"))

    def encode(self, text: str) -> list[int]:
        """Text takes the case of a vocabulary that has only one."""
        text = " ".join(nfc(text).split())
        text = text.lower() if self._letters.islower() else text.upper() if self._letters.isupper() else text
        spaced = f" {text}" if text and self._leading_space else text
        ids = self._inner.encode(spaced, add_special_tokens=False).ids
        return [index for index in ids if index not in self._control]

    def _join(self, pieces: Iterable[str]) -> str:
        return self._inner.decoder.decode(list(pieces))

    def decode(self, ids: Sequence[int]) -> str:
        pieces = (self.pieces[index] for index in ids if index not in self._control)
        return " ".join(nfc(self._join(pieces)).split())

    def save(self, directory: Path) -> None:
        self._inner.save(str(directory / TOKENIZER_FILE), pretty=False)


def tokenizer_of_pieces(pieces: Sequence[str]) -> tuple[ImportedConfig, Tokenizer]:
    """For sentencepiece's pieces without its model. Text is spelt in as few of them as can be."""
    scores = [-1 - index / len(pieces) / 100 for index in range(len(pieces))]
    inner = tokenizers.Tokenizer(tokenizers.models.Unigram(list(zip(pieces, scores, strict=True)), UNKNOWN))
    inner.pre_tokenizer, inner.decoder = (
        tokenizers.pre_tokenizers.Metaspace(),
        tokenizers.decoders.Metaspace(),
    )
    config = ImportedConfig(blank=BLANK, start=BOUNDARY, end=BOUNDARY)
    return config, ImportedTokenizer(config, inner)
