"""Writing a corpus's transcripts in a way that a pretrained model's tokens suit."""

import logging
import re
from collections import Counter
from collections.abc import Sequence

from asrtool.errors import UserError, name_some
from asrtool.text.normalize import MAYBE_SPOKEN_MARK, fold_case, punctuation_to_spaces
from asrtool.text.tokens import Tokenizer

log = logging.getLogger(__name__)

FEW_IN_CAPITALS = 0.1  # of the transcripts: so few are acronyms, and not the corpus's way of writing
MOST_UNKNOWN = 0.02  # of the training words
BRACKET = r"[][]"  # without its brackets, a tag such as [noise] would be learnt as a word


class Restyler:
    """Puts capitals in lower case, and drops the punctuation that has no token.

    A model that writes ordinary text has hardly ever written the tokens that spell words in capitals.
    It would have to learn every word again.
    """

    def __init__(self, tokenizer: Tokenizer, texts: Sequence[str]) -> None:
        """`texts` are the training transcripts. They are refused if too much of them cannot be spelt."""
        letters = "".join(piece for piece in tokenizer.pieces if not piece.startswith("<"))
        writes_capitals = sum(map(str.isupper, letters)) > 2 * sum(map(str.islower, letters))
        capitals = [text for text in texts if text.isupper()]
        self.lowers = len(capitals) > FEW_IN_CAPITALS * len(texts) and not writes_capitals
        self.turkic = 10 * "".join(capitals).count("İ") > "".join(capitals).count("I")
        self.known_marks: str | None = None  # tokens without <unk> spell anything
        if self.lowers:
            log.info("the transcripts are in capitals, and are learnt in lower case")
        if "<unk>" in tokenizer.pieces:
            marks = (re.escape(mark) for mark in sorted(set(letters)) if not mark.isalnum())
            self.known_marks = "|".join([MAYBE_SPOKEN_MARK, BRACKET, *marks])
            _check_spelling(tokenizer, list(map(self, texts)))

    def __call__(self, text: str) -> str:
        if self.lowers and text.isupper():
            text = fold_case(text, self.turkic)
        return punctuation_to_spaces(text, self.known_marks) if self.known_marks else text


def _check_spelling(tokenizer: Tokenizer, texts: Sequence[str]) -> None:
    unknown = tokenizer.pieces.index("<unk>")
    counts = Counter(word for text in texts for word in text.split())
    unspelt = [word for word in counts if word != "<unk>" and unknown in tokenizer.encode(word)]
    share = sum(counts[word] for word in unspelt) / max(counts.total(), 1)
    message = f"the source's tokens cannot spell {share:.1%} of the training words: {name_some(unspelt)}"
    if share > MOST_UNKNOWN:
        raise UserError(
            f"{message}; write the text as the source does, or learn new tokens with "
            "--set train.new_tokens=true --set 'tokens={kind: unigram, size: 500}'"
        )
    if share:
        log.warning(f"{message}; they are trained as <unk>")
