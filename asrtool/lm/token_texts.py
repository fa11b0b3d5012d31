"""The text that each of a model's tokens stands for."""

import re

from asrtool.text.spelling import has_word_tokens
from asrtool.text.tokens import SPACE, WORD_START, Tokenizer


def token_texts(tokenizer: Tokenizer) -> list[str]:
    """What each token writes, spaces included. Part of a character is written as surrogate escapes."""
    # An imported model's control tokens, such as <|nospeech|>, write nothing.
    pieces = [
        "" if piece.startswith("<|") and not tokenizer.decode([index]) else piece
        for index, piece in enumerate(tokenizer.pieces)
    ]
    # Byte-level BPE writes the bytes that do not print as U+0100 onwards, and so a space as Ġ.
    if "Ġ" in pieces and not tokenizer.decode([pieces.index("Ġ")]):
        hidden = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
        table = dict(enumerate(hidden, 256))
        raw = [piece.translate(table).encode("latin-1", "replace") for piece in pieces]
    elif has_word_tokens(tokenizer):
        raw = [f" {piece} ".encode() for piece in pieces]
    else:
        raw = [
            bytes.fromhex(piece[3:5])
            if re.fullmatch("<0x[0-9A-F]{2}>", piece)
            else piece.replace(SPACE, " ").replace(WORD_START, " ").encode()
            for piece in pieces
        ]
    return [data.decode(errors="surrogateescape") for data in raw]
