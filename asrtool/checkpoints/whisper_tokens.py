"""Whisper's tokenizer, from whichever files transformers saved, and the names of its languages."""

from pathlib import Path

import tokenizers

from asrtool.checkpoints.translate import read_json
from asrtool.errors import UserError
from asrtool.text.imported_tokens import TOKENIZER_FILE

FRAME_SECONDS = 0.02  # between timestamps
_NAMES = """
af afrikaans, am amharic, ar arabic, as assamese, az azerbaijani, ba bashkir, be belarusian, bg bulgarian,
bn bengali, bo tibetan, br breton, bs bosnian, ca catalan, ca valencian, cs czech, cy welsh, da danish,
de german, el greek, en english, es castilian, es spanish, et estonian, eu basque, fa persian, fi finnish,
fo faroese, fr french, gl galician, gu gujarati, ha hausa, haw hawaiian, he hebrew, hi hindi, hr croatian,
ht haitian, ht haitian creole, hu hungarian, hy armenian, id indonesian, is icelandic, it italian,
ja japanese, jw javanese, ka georgian, kk kazakh, km khmer, kn kannada, ko korean, la latin,
lb letzeburgesch, lb luxembourgish, ln lingala, lo lao, lt lithuanian, lv latvian, mg malagasy, mi maori,
mk macedonian, ml malayalam, mn mongolian, mr marathi, ms malay, mt maltese, my burmese, my myanmar,
ne nepali, nl dutch, nl flemish, nn nynorsk, no norwegian, oc occitan, pa panjabi, pa punjabi, pl polish,
ps pashto, ps pushto, pt portuguese, ro moldavian, ro moldovan, ro romanian, ru russian, sa sanskrit,
sd sindhi, si sinhala, si sinhalese, sk slovak, sl slovenian, sn shona, so somali, sq albanian, sr serbian,
su sundanese, sv swedish, sw swahili, ta tamil, te telugu, tg tajik, th thai, tk turkmen, tl tagalog,
tr turkish, tt tatar, uk ukrainian, ur urdu, uz uzbek, vi vietnamese, yi yiddish, yo yoruba, yue cantonese,
zh chinese, zh mandarin
"""
LANGUAGE_CODES = {
    name: code for code, name in (entry.split(maxsplit=1) for entry in _NAMES.strip().split(","))
}


def language_code(language: str) -> str:
    """`de`, for each of `German`, `de` and `<|de|>`."""
    bare = language.lower().strip("<|>")
    return LANGUAGE_CODES.get(bare, bare)


def read_tokenizer(directory: Path, size: int) -> tokenizers.Tokenizer:
    """With the model's `size` tokens: older files stop before the timestamps."""
    whole, vocabulary, merges = (directory / name for name in (TOKENIZER_FILE, "vocab.json", "merges.txt"))
    if not (whole.is_file() or (vocabulary.is_file() and merges.is_file())):
        raise UserError(
            f"{directory}: it has neither {whole.name} nor {vocabulary.name} and {merges.name}; "
            "save the processor there too, or copy the files of the model that it was trained from"
        )
    try:
        tokenizer = (
            tokenizers.Tokenizer.from_file(str(whole)) if whole.is_file() else _byte_pairs(vocabulary, merges)
        )
    except Exception as error:  # the library raises nothing narrower
        raise UserError(f"{directory}: its tokenizer is damaged ({error}); fetch the model again") from None
    if not whole.is_file():
        added = read_json(directory / "added_tokens.json")
        tokenizer.add_special_tokens(sorted(added, key=added.__getitem__))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if tokenizer.id_to_token(tokenizer.get_vocab_size() - 1) == "<|notimestamps|>":
        missing = range(size - tokenizer.get_vocab_size())
        tokenizer.add_tokens([f"<|{frame * FRAME_SECONDS:.2f}|>" for frame in missing])
    return tokenizer


def _byte_pairs(vocabulary: Path, merges: Path) -> tokenizers.Tokenizer:
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE.from_file(str(vocabulary), str(merges)))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    return tokenizer
