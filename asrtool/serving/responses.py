"""A file's transcript in each of OpenAI's response formats."""

import zlib
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from fastapi import Response
from fastapi.responses import JSONResponse, PlainTextResponse

from asrtool.data.datadir import Utterance
from asrtool.inference.engine import Engine
from asrtool.inference.segmenting import Cut
from asrtool.inference.transcript import Transcript
from asrtool.inference.writers import Output

ResponseFormat = Literal["json", "text", "srt", "vtt", "verbose_json"]


class Heard(NamedTuple):
    engine: Engine
    whole: Transcript
    parts: dict[Cut, Transcript]


def usage(seconds: float) -> dict[str, Any]:
    return {"type": "duration", "seconds": round(seconds, 3)}


def respond(heard: Heard, format: ResponseFormat, with_words: bool, translated: bool) -> Response:
    whole = heard.whole
    if format == "text":
        return PlainTextResponse(whole.text + "\n")
    if format in ("srt", "vtt"):
        (subtitles,) = Output(format, None).files([(Utterance("file", "file"), whole)]).values()
        return PlainTextResponse(subtitles)
    fields: dict[str, Any] = {"text": whole.text, "usage": usage(whole.seconds)}
    if format == "verbose_json":
        fields |= {
            "task": "translate" if translated else "transcribe",
            "language": "en" if translated else whole.language or "unknown",
            "duration": round(whole.seconds, 3),
            "segments": [{"id": number} | segment for number, segment in enumerate(_segments(heard))],
        }
    if with_words:
        fields["words"] = [{"word": w.text, "start": w.start, "end": w.end} for w in whole.words or ()]
    return JSONResponse(fields)


def _segments(heard: Heard) -> Iterator[dict[str, Any]]:
    options, tokenizer = heard.engine.options, heard.engine.system.tokenizer
    is_mean = options.per_token and options.search == "beam"
    for cut, part in heard.parts.items():
        for piece in cut.place(part).pieces:
            score, text = part.nbest[0][1], piece.text.encode()
            yield {
                "seek": cut.span.start,
                "start": piece.start,
                "end": piece.end,
                "text": piece.text,
                "tokens": tokenizer.encode(piece.text),
                "temperature": 0.0,
                "avg_logprob": score if is_mean else score / max(len(tokenizer.encode(part.text)), 1),
                "compression_ratio": len(text) / len(zlib.compress(text)),
                "no_speech_prob": 1 - cut.speech,
            }
