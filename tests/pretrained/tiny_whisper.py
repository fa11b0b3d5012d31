"""A random Whisper with all of its kinds of tokens, and a window of 2 s."""

import json

import tokenizers

from tests.pretrained.sources import weight

BYTES = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
CONTROLS = (
    "endoftext startoftranscript en de ko translate transcribe startoflm startofprev nospeech notimestamps"
)
IDS = {name: index for index, name in enumerate(CONTROLS.split(), len(BYTES))}
END, START, FIRST_TIME = IDS["endoftext"], IDS["startoftranscript"], IDS["notimestamps"] + 1
SIZE, POSITIONS = FIRST_TIME + 101, 40


def write_tokenizer(folder):
    """As transformers 4 saved it, before it listed the timestamps."""
    (folder / "tokenizer.json").unlink(missing_ok=True)
    (folder / "vocab.json").write_text(json.dumps({piece: index for index, piece in enumerate(BYTES)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    (folder / "added_tokens.json").write_text(json.dumps({f"<|{name}|>": IDS[name] for name in sorted(IDS)}))


def write_whisper(checkpoint, **generation):
    """`checkpoint` is the fixture."""

    def change(files, weights):
        sizes = {"vocab_size": SIZE, "max_target_positions": POSITIONS}
        files["config.json"] |= sizes | {"eos_token_id": END, "decoder_start_token_id": START}
        files["generation_config.json"] = {
            "is_multilingual": True,
            "begin_suppress_tokens": [END],
        } | generation
        for table, rows in (("embed_tokens", SIZE), ("embed_positions", POSITIONS)):
            weights[f"model.decoder.{table}.weight"] = 4 * weight(table, (rows, 8))

    write_tokenizer(folder := checkpoint("whisper", change))
    return folder
