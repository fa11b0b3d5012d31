"""A request's language, prompt and task reach Whisper."""

import openai
import pytest
from fastapi.testclient import TestClient

from asrtool import Recognizer
from asrtool.serving.app import build_app
from asrtool.serving.limits import Limits
from asrtool.serving.service import Service

pytestmark = [pytest.mark.pretrained, pytest.mark.filterwarnings("ignore:deprecated")]


def test_whisper_translates_and_takes_hints(real_data):
    whisper, options = Recognizer.load("openai/whisper-tiny"), {"search": "greedy"}
    file = min(real_data.glob("commonvoice/de*/clips/*"))
    with Service(whisper, options, Limits()) as service:
        http = TestClient(build_app(service, "whisper", None))
        audio = openai.OpenAI(base_url="http://localhost/v1", api_key="none", http_client=http).audio
        asked = {"file": file, "model": "whisper-1", "response_format": "verbose_json"}
        heard = audio.transcriptions.create(**asked, timestamp_granularities=["word"])
        assert heard.language == "de" and [word.word for word in heard.words] == heard.text.split()
        english = audio.translations.create(**asked).text
        assert english == whisper.transcribe(file, task="translate", **options).text != heard.text
        hinted = audio.transcriptions.create(**asked, language="nl-BE", prompt="Goedemorgen.")
        assert hinted.language == "nl"
        assert hinted.text == whisper.transcribe(file, language="nl", prompt="Goedemorgen.", **options).text
        with pytest.raises(openai.BadRequestError, match="no language 'xx'"):
            audio.transcriptions.create(**asked, language="xx")
