"""A model's tokens as transformers' tokenizers read them."""

from pathlib import Path

import tokenizers

from asrtool.config import Settings
from asrtool.lm.token_texts import token_texts
from asrtool.text.imported_tokens import TOKENIZER_FILE, ImportedTokenizer
from asrtool.text.spelling import has_word_tokens
from asrtool.text.tokens import BLANK, BOUNDARY, RESERVED, UNKNOWN, WORD_START, Tokenizer

LETTER_SPACE = "|"


def save_tokenizer(tokenizer: Tokenizer, folder: Path) -> None:
    """Tokens that were learnt here are decoded as here. Text is spelt in the fewest of them."""
    if isinstance(tokenizer, ImportedTokenizer):
        tokenizer.save(folder)
        return
    pieces = [text.replace(" ", WORD_START) for text in _texts(tokenizer)]
    inner = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1) for piece in pieces], UNKNOWN))
    inner.add_special_tokens([pieces[BLANK], pieces[BOUNDARY]])
    # Only letters have no space before the first word.
    starts_words = any(piece.startswith(WORD_START) and len(piece) > 1 for piece in pieces)
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(
        prepend_scheme="always" if starts_words else "never"
    )
    inner.decoder = tokenizers.decoders.Metaspace()
    inner.normalizer = tokenizers.normalizers.NFC()
    inner.save(str(folder / TOKENIZER_FILE))


def letter_vocabulary(tokenizer: Tokenizer) -> tuple[Settings, Settings]:
    """wav2vec2's vocab.json, and its tokenizer's settings."""
    texts = _texts(tokenizer)
    space = LETTER_SPACE if LETTER_SPACE not in texts else WORD_START
    ids = {space if text == " " else text: index for index, text in enumerate(texts)}
    settings = {
        "tokenizer_class": "Wav2Vec2CTCTokenizer",
        "pad_token": texts[tokenizer.vocabulary.blank],
        "unk_token": RESERVED[UNKNOWN],
        "word_delimiter_token": space,
        "bos_token": None,
        "eos_token": None,
        "clean_up_tokenization_spaces": False,
    }
    return ids, settings


def _texts(tokenizer: Tokenizer) -> list[str]:
    """What each token writes. Those that write nothing keep their names."""
    silent = (tokenizer.vocabulary.blank, tokenizer.vocabulary.start)
    texts = [text.rstrip(" ") if has_word_tokens(tokenizer) else text for text in token_texts(tokenizer)]
    pairs = enumerate(zip(texts, tokenizer.pieces, strict=True))
    return [piece if index in silent or not text else text for index, (text, piece) in pairs]
