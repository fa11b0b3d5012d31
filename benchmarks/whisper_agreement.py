"""Compare whisper-tiny's greedy fp32 transcripts of English audio in transformers and in asrtool.

TRANSFORMERS_PYTHON benchmarks/whisper_agreement.py FILE... > theirs
asrtool decode openai/whisper-tiny FILE... --search greedy --language en --precision fp32 \\
    --set timestamps=false | diff theirs -
"""

import sys
from pathlib import Path

import soundfile
from transformers import WhisperForConditionalGeneration, WhisperProcessor

NAME = "openai/whisper-tiny"

if __name__ == "__main__":
    processor, model = (
        WhisperProcessor.from_pretrained(NAME),
        WhisperForConditionalGeneration.from_pretrained(NAME),
    )
    for path in sorted(map(Path, sys.argv[1:]), key=lambda path: path.stem):
        samples, rate = soundfile.read(path, dtype="float32")
        inputs = processor(samples, sampling_rate=rate, return_tensors="pt")
        tokens = model.generate(**inputs, language="en", task="transcribe", num_beams=1, do_sample=False)
        print(path.stem, *processor.decode(tokens[0], skip_special_tokens=True).split())
