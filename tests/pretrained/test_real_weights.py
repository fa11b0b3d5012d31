"""The published checkpoints against transformers' transcripts of real speech."""

import pytest

from asrtool import Recognizer
from asrtool.data.tables import read_table

pytestmark = pytest.mark.pretrained


@pytest.mark.parametrize(
    "name",
    [
        "nvidia/parakeet-ctc-0.6b",
        "nvidia/parakeet-tdt-0.6b-v3",
        "ibm-granite/granite-speech-5.0-470m-turboctc",
        "facebook/wav2vec2-base-960h",
    ],
)
def test_a_model_gives_transformers_transcripts(name, real_data):
    stored = real_data / f"hypotheses/test-other-50.{name.split('/')[1]}.hyp"
    if not stored.exists():
        pytest.skip(f"the test data has no {stored.name}")
    theirs = read_table(stored)
    paths = sorted(real_data.glob("LibriSpeech/test-other/*/*/*.flac"))
    ours = Recognizer.load(name, precision="fp32").transcribe(paths)
    differing = [
        path.stem for path, found in zip(paths, ours, strict=True) if found.text != theirs[path.stem]
    ]
    assert len(paths) == 50
    assert len(differing) <= 1, differing


def test_whisper_detects_the_language(real_data):
    recognizer = Recognizer.load("openai/whisper-tiny", precision="fp32")
    english = real_data / "LibriSpeech/test-other/1688/142285/1688-142285-0002.flac"
    mandarin = min(real_data.glob("commonvoice/zh-CN/clips/*.mp3"))
    detected = recognizer.transcribe([english, mandarin])
    assert detected[0].text == "You don't mean that you thought me so silly."
    assert detected[1].text == recognizer.transcribe(mandarin, language="zh").text
    assert sum("\u4e00" <= character <= "\u9fff" for character in detected[1].text) > 3
