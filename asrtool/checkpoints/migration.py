"""Settings that an earlier release stored, in today's terms."""

from copy import deepcopy

from asrtool.config import Settings


def migrate(stored: Settings) -> Settings:
    """Spell out what release 0.1 implied. Stored settings have every key, so a missing one dates them."""
    settings = deepcopy(stored)
    match settings:
        case {"model": {"decoder": {"kind": "transformer", "tied": bool(tied)} as decoder}}:
            decoder.setdefault("scale_embedding", not tied)
    match settings:
        case {
            "model": {"decoder": {"prompt": {"task": [*_, int(last)]} as prompt}},
            "tokens": {"end": int(end)},
        }:
            # Only Whisper had a prompt. It ends in the token after Whisper's token for no speech.
            prompt.setdefault("never_from", end + 1)
            prompt.setdefault("no_speech", last - 1)
            prompt.setdefault("previous", last - 2)
            prompt.setdefault("translate", last - 5 if prompt.get("languages") else None)
            # Without its window a model has been fine-tuned, and the release did that without timestamps.
            has_window = settings["model"].get("subsampler", {}).get("window")
            prompt.setdefault("timestamps", last + 1 if has_window else None)
    return settings
