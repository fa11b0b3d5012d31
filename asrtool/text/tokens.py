"""Text to token ids and back. A learnt vocabulary starts with <blank>, <unk> and <sos/eos>."""

import io
import logging
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import pydantic
import sentencepiece

from asrtool.config import Config
from asrtool.errors import UserError
from asrtool.text.normalize import nfc

logger = logging.getLogger(__name__)

RESERVED = ("<blank>", "<unk>", "<sos/eos>")
BLANK, UNKNOWN, BOUNDARY = range(3)
SPACE = "<space>"
WORD_START = "▁"
# sentencepiece never learns this character, and skips a training line that has it.
NEVER_LEARNT = "▅"
PIECES_FILE, SUBWORD_FILE = "tokens.txt", "tokens.model"
_HANGUL = re.compile("[가-힣]+")


def _check_symbol(symbol: str) -> str:
    if symbol.split() != [symbol] or symbol in (RESERVED[BLANK], RESERVED[BOUNDARY], SPACE):
        raise ValueError(f"{symbol!r} cannot be a symbol: it is empty, has a space, or is reserved")
    return nfc(symbol)


Symbols = tuple[Annotated[str, pydantic.AfterValidator(_check_symbol)], ...]


class UnitConfig(Config):
    kind: Literal["char", "word", "grapheme"] = "char"
    symbols: Symbols = ()  # each is one token, such as <noise>


class SubwordConfig(Config):
    kind: Literal["unigram", "bpe"] = "unigram"
    symbols: Symbols = ()
    size: Annotated[int, pydantic.Field(gt=0, le=1_000_000)] = 500


class ImportedConfig(Config):
    """An imported model's own tokens, with the ids that it gives their special parts."""

    kind: Literal["imported"] = "imported"
    blank: pydantic.NonNegativeInt
    start: pydantic.NonNegativeInt
    end: pydantic.NonNegativeInt
    leading_space: bool = False  # the first word is spelt with a space before it


TokensConfig = UnitConfig | SubwordConfig | ImportedConfig


@dataclass(frozen=True)
class Vocabulary:
    size: int
    blank: int
    start: int
    end: int


class Tokenizer(ABC):
    def __init__(self, pieces: list[str]) -> None:
        self.pieces = pieces
        self.vocabulary = Vocabulary(size=len(pieces), blank=BLANK, start=BOUNDARY, end=BOUNDARY)

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """Unknown text gives <unk>. No text gives the blank, start or end."""

    @abstractmethod
    def _join(self, pieces: Iterable[str]) -> str: ...

    def decode(self, ids: Sequence[int]) -> str:
        """Words joined by single spaces."""
        return _clean(self._join(self.pieces[index] for index in ids if index not in (BLANK, BOUNDARY)))

    def save(self, directory: Path) -> None:
        (directory / PIECES_FILE).write_bytes("".join(f"{piece}\n" for piece in self.pieces).encode())


class UnitTokenizer(Tokenizer):
    """Characters, words, or characters with each Hangul syllable taken apart into its jamo."""

    def __init__(self, config: UnitConfig, pieces: list[str]) -> None:
        super().__init__(pieces)
        self._kind = config.kind
        self._ids = {piece: index for index, piece in enumerate(pieces) if index not in (BLANK, BOUNDARY)}
        whole = sorted({*config.symbols, RESERVED[UNKNOWN]}, key=len, reverse=True)
        self._unit = re.compile("|".join([*(re.escape(self._spell(symbol)) for symbol in whole), "."]))

    def _spell(self, text: str) -> str:
        if self._kind != "grapheme":
            return text
        return _HANGUL.sub(lambda syllables: unicodedata.normalize("NFD", syllables[0]), text)

    def units(self, text: str) -> list[str]:
        if self._kind == "word":
            return nfc(text).split()
        return [SPACE if unit == " " else unit for unit in self._unit.findall(self._spell(_clean(text)))]

    def encode(self, text: str) -> list[int]:
        return [self._ids.get(unit, UNKNOWN) for unit in self.units(text)]

    def _join(self, pieces: Iterable[str]) -> str:
        if self._kind == "word":
            return " ".join(pieces)
        return "".join(" " if piece == SPACE else piece for piece in pieces)


class SubwordTokenizer(Tokenizer):
    def __init__(self, model: bytes) -> None:
        self._model = model
        self._processor = sentencepiece.SentencePieceProcessor()
        self._processor.LoadFromSerializedProto(model)
        super().__init__([self._processor.id_to_piece(index) for index in range(len(self._processor))])

    def encode(self, text: str) -> list[int]:
        return self._processor.encode(_clean(text).replace(RESERVED[UNKNOWN], NEVER_LEARNT))

    def _join(self, pieces: Iterable[str]) -> str:
        return "".join(pieces).replace(WORD_START, " ")

    def save(self, directory: Path) -> None:
        super().save(directory)
        (directory / SUBWORD_FILE).write_bytes(self._model)


def _clean(text: str) -> str:
    return " ".join(nfc(text).split())


def build_tokenizer(config: TokensConfig, texts: Sequence[str]) -> Tokenizer:
    """The same texts, in any order, give the same tokens."""
    if isinstance(config, ImportedConfig):
        raise UserError("tokens.kind imported comes with a pretrained model; name that with --init")
    if not any(text.strip() for text in texts):
        raise UserError("every training transcript is empty, so there are no tokens to learn; check `text`")
    if isinstance(config, SubwordConfig):
        known = (text.replace(RESERVED[UNKNOWN], " ").replace(NEVER_LEARNT, " ") for text in texts)
        return _train_subwords(config, sorted(map(_clean, known)))
    split = UnitTokenizer(config, []).units
    units = {unit for text in (*texts, *config.symbols) for unit in split(text)}
    return UnitTokenizer(config, [*RESERVED, *sorted(units - {RESERVED[UNKNOWN]})])


def _train_subwords(config: SubwordConfig, texts: list[str]) -> Tokenizer:
    symbols = sorted(set(config.symbols) - {RESERVED[UNKNOWN]})
    # Without the second form, a symbol that starts a word would be two tokens.
    symbols += [WORD_START + symbol for symbol in symbols]
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=model,
            model_type=config.kind,
            vocab_size=max(config.size, len(RESERVED) + len(symbols)),  # or it names no minimum
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",
            user_defined_symbols=symbols,
            max_sentence_length=2**30,
            pad_id=BLANK,
            pad_piece=RESERVED[BLANK],
            unk_id=UNKNOWN,
            eos_id=BOUNDARY,
            eos_piece=RESERVED[BOUNDARY],
            bos_id=-1,
            num_threads=1,
            minloglevel=2,
        )
    except RuntimeError as error:
        if least := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
            raise UserError(
                f"tokens.size = {config.size} is too small for the text's characters; the minimum is "
                f"{least[1]}. Raise it, or for Chinese, Japanese or Korean add --set tokens.kind=char"
            ) from None
        raise UserError(f"tokens: sentencepiece could not learn from this text: {error}") from None
    tokenizer = SubwordTokenizer(model.getvalue())
    if len(tokenizer.pieces) < config.size:
        logger.warning(f"tokens.size is {config.size}, but the text gives {len(tokenizer.pieces)} tokens")
    return tokenizer


def load_tokenizer(config: TokensConfig, directory: Path) -> Tokenizer:
    if isinstance(config, ImportedConfig):
        from asrtool.text.imported_tokens import ImportedTokenizer

        return ImportedTokenizer.load(config, directory)
    path = directory / (SUBWORD_FILE if isinstance(config, SubwordConfig) else PIECES_FILE)
    try:
        if isinstance(config, SubwordConfig):
            tokenizer: Tokenizer = SubwordTokenizer(path.read_bytes())
        else:
            tokenizer = UnitTokenizer(config, path.read_text("utf-8").split())
        if tuple(tokenizer.pieces[: len(RESERVED)]) == RESERVED:
            return tokenizer
    except (RuntimeError, ValueError):
        pass
    raise UserError(f"{path}: the file is damaged; copy the model directory again")
