"""The real server, on loopback, with OpenAI's own client. The last test stops it."""

import base64
import io
import json
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx2
import numpy as np
import openai
import pytest
import soundfile
import soxr
from websockets.exceptions import ConnectionClosed, InvalidStatus

from asrtool.checkpoints.model_dir import save_system
from tests.inference.test_stream import apart
from tests.runs import wait_until
from tests.tones import RATE, speak, text_of, tone_system

KEY = "a key for the tests"
LIMITS = {"upload-mb": 3, "seconds": 60, "requests": 8, "streams": 2}
TRANSCRIPTION = "conversation.item.input_audio_transcription"


class Server:
    def __init__(self, process, model, temporary):
        self.process, self.model, self.temporary = process, model, temporary
        line = process.stderr.readline()
        self.port = int(re.fullmatch(r"serving model at http://127.0.0.1:(\d+)/v1\n", line)[1])
        url = f"http://127.0.0.1:{self.port}"
        self.http = httpx2.Client(base_url=url, headers={"Authorization": f"Bearer {KEY}"}, trust_env=False)
        self.client = openai.OpenAI(
            base_url=f"{url}/v1",
            api_key=KEY,
            max_retries=0,
            timeout=60,
            http_client=self.http,
            _strict_response_validation=True,
        )

    def transcribe(self, file, **fields):
        return self.client.audio.transcriptions.create(file=file, model="whisper-1", **fields)

    def refusal(self, file, **fields):
        with pytest.raises(openai.APIStatusError) as caught:
            self.transcribe(file, **fields)
        assert caught.value.type == "invalid_request_error"
        return caught.value.status_code, caught.value.body["message"]

    def wait_for(self, **counts):
        wait_until(lambda: counts.items() <= self.http.get("/health").json().items(), 30)

    @contextmanager
    def unfinished_upload(self, file):
        """A connection that has sent all of a request but its last byte, a line feed."""
        request = self.http.build_request("POST", "/v1/audio/transcriptions", files={"file": file})
        head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
        with socket.create_connection(("127.0.0.1", self.port), 60) as connection:
            connection.sendall(
                f"POST {request.url.path} HTTP/1.1\r\n{head}\r\n".encode() + request.read()[:-1]
            )
            yield connection

    def connect(self, **options):
        return self.client.realtime.connect(websocket_connection_options={"proxy": None}, **options)

    @contextmanager
    def session(self, **settings):
        self.wait_for(streams=0)
        with self.connect(extra_query={"intent": "transcription"}) as live:
            assert live.recv().type == "session.created"
            live.session.update(session={"type": "transcription", "audio": {"input": settings}})
            assert live.recv().type == "session.updated"
            yield live


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    save_system(tone_system(), model := tmp_path_factory.mktemp("served") / "model")
    limits = [f"--max-{name}={value}" for name, value in LIMITS.items()]
    command = [sys.executable, "-m", "asrtool", "serve", model, "--port=0", f"--api-key={KEY}", *limits]
    temporary = tmp_path_factory.mktemp("temporary")
    environment = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8", env=environment) as process:
        try:
            yield Server(process, model, temporary)
        finally:
            process.kill()


def encoded(samples, format="WAV", subtype=None, rate=RATE):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=format)
    return file.getvalue()


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    """A file of several pieces, and its words."""
    samples, words = speak(90)
    soundfile.write(
        path := tmp_path_factory.mktemp("audio") / "long.flac", soxr.resample(samples, RATE, 22050), 22050
    )
    return path, words


def test_every_format_has_what_decode_gives(server, long, command):
    path, words = long
    text = command("decode", server.model, path).removeprefix("long ")
    assert text == text_of(words) + "\n" == server.transcribe(path, response_format="text")
    assert server.transcribe(path).text == text.strip()
    for format in ("srt", "vtt"):
        expected = command("decode", server.model, path, "--format", format)
        assert server.transcribe(path, response_format=format) == expected

    (decoded,) = json.loads(command("decode", server.model, path, "--format", "json"))
    verbose = server.transcribe(
        path, response_format="verbose_json", timestamp_granularities=["word", "segment"]
    )
    assert (verbose.text, verbose.duration) == (decoded["text"], pytest.approx(decoded["seconds"], abs=0.03))
    assert [(w.word, w.start, w.end) for w in verbose.words] == [
        (w["text"], w["start"], w["end"]) for w in decoded["words"]
    ]
    assert [(s.text, s.start, s.end) for s in verbose.segments] == [
        (p["text"], p["start"], p["end"]) for p in decoded["pieces"]
    ]

    *deltas, done = server.transcribe(path, stream=True)
    assert len(deltas) == len(decoded["pieces"]) > 1
    assert "".join(event.delta for event in deltas) == done.text == decoded["text"]


def test_bad_audio_fails_alone(server):
    good = [speak(3 + seed, seed) for seed in range(12)]
    bad = [b"", b"not audio", encoded(good[0][0])[:5000], encoded(np.full(RATE, np.nan), subtype="FLOAT")]
    with ThreadPoolExecutor(4) as pool:
        pairs = [
            (pool.submit(server.transcribe, encoded(samples)), pool.submit(server.refusal, bad[n % 4]))
            for n, (samples, _) in enumerate(good)
        ]
    assert [answer.result().text for answer, _ in pairs] == [text_of(words) for _, words in good]
    assert {refusal.result()[0] for _, refusal in pairs} == {400}


def test_hints_that_the_model_cannot_take_are_passed_over(server):
    samples, words = speak(4)
    hints = {"language": "en", "prompt": "A talk.", "temperature": 0.2, "keywords": ["low"]}
    assert server.transcribe(encoded(samples), **hints).text == text_of(words)
    assert server.transcribe(encoded(np.zeros(RATE)), response_format="verbose_json").segments == []
    assert [model.id for model in server.client.models.list()] == ["model"]


@pytest.mark.filterwarnings("ignore:deprecated")
def test_what_the_model_cannot_do_is_refused(server):
    file = encoded(speak(1)[0])
    assert server.refusal(file, response_format="diarized_json")[1].startswith("response_format: ")
    assert server.refusal(file, response_format="srt", stream=True)[0] == 400
    assert server.refusal(encoded(np.zeros((RATE, 17))))[1].endswith("at most 16")
    with pytest.raises(openai.BadRequestError):
        server.client.audio.translations.create(file=file, model="whisper-1")


def test_no_request_can_name_a_file(server, long, tmp_path):
    path, _ = long
    lists = {
        "a.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:50\n#EXTINF:50,\n{path}\n#EXT-X-ENDLIST\n",
        "a.ffconcat": f"ffconcat version 1.0\nfile {path}\n",
        str(path): str(path),
    }
    assert [server.refusal((name, text.encode()))[0] for name, text in lists.items()] == [400] * 3
    for body in ({"data": {"file": str(path)}}, {"json": {"file": str(path)}}):
        assert (
            "has no audio" in server.http.post("/v1/audio/transcriptions", **body).json()["error"]["message"]
        )

    samples, words = speak(2)
    missing = dict.fromkeys(["lm", "hotwords", "ensemble"], str(tmp_path / "missing"))
    assert server.transcribe(encoded(samples), extra_body=missing).text == text_of(words)
    (tmp_path / "words").write_text("low\n")
    assert (
        "cannot spell"
        in server.refusal(encoded(samples), extra_body={"keywords": str(tmp_path / "words")})[1]
    )


def test_a_playlist_cannot_reach_the_network(server):
    with socket.create_server(("127.0.0.1", 0)) as own:
        url = f"http://127.0.0.1:{own.getsockname()[1]}/a.wav"
        assert (
            server.refusal(("a.m3u8", f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n".encode()))[0]
            == 400
        )
        own.setblocking(False)
        with pytest.raises(BlockingIOError):
            own.accept()


def test_a_large_upload_gets_413_whether_or_not_it_states_its_length(server):
    assert server.refusal(bytes(4 * 2**20))[0] == 413
    request = server.http.build_request("POST", "/v1/audio/transcriptions", files={"file": bytes(4 * 2**20)})
    headers = {"Content-Type": request.headers["Content-Type"]}
    answer = server.http.post(request.url, content=iter([request.read()]), headers=headers)
    assert (answer.status_code, answer.json()["error"]["code"]) == (413, "request_too_large")


def test_a_small_file_of_much_audio_gets_413(server):
    flac = encoded(np.zeros(200 * RATE, np.int16), "FLAC")
    of_no_stated_length = flac[:22] + bytes(4) + flac[26:]
    of_many_samples = encoded(np.zeros((5 * 192_000, 8), np.int16), "FLAC", rate=192_000)
    for file in (flac, of_no_stated_length, of_many_samples):
        status, message = server.refusal(file)
        assert status == 413 and "longer than the limit" in message


def test_a_full_queue_gets_429_and_dropped_requests_leave_it(server, long):
    file = encoded(speak(1)[0])
    server.wait_for(requests=0)
    with ExitStack() as stack:
        connections = [stack.enter_context(server.unfinished_upload(file)) for _ in range(LIMITS["requests"])]
        server.wait_for(requests=LIMITS["requests"])
        assert server.refusal(file)[0] == 429
        for connection in connections[::2]:  # these are dropped while they are decoded
            connection.sendall(b"\n")
    server.wait_for(requests=0)
    assert server.transcribe(long[0]).text == text_of(long[1])
    assert not [path for path in server.temporary.rglob("*") if path.is_file()]


def handshake_status(server, **options):
    with pytest.raises(InvalidStatus) as caught, server.connect(**options):
        pass
    return caught.value.response.status_code


def test_both_protocols_are_guarded(server):
    for headers, status in ({"Origin": "https://page.example"}, 403), ({"Authorization": "Bearer no"}, 401):
        assert server.refusal(b"", extra_headers=headers)[0] == status
        assert handshake_status(server, extra_headers=headers) == status
    with server.session(), server.connect():
        assert handshake_status(server) == 429


def append(live, samples, subtype="PCM_16", rate=24000):
    data = encoded(soxr.resample(samples, RATE, rate), "RAW", subtype)
    for first in range(0, len(data), 4801):
        live.input_audio_buffer.append(audio=base64.b64encode(data[first : first + 4801]).decode())


def next_turn(live):
    """Its events, whose fields have all been checked against the client's types."""
    events = []
    while not events or events[-1].type not in (f"{TRANSCRIPTION}.completed", "error"):
        events.append(event := live.recv())
        type(event).model_validate(event.to_dict())
    assert len({event.item_id for event in events}) == 1
    assert "".join(getattr(event, "delta", "") for event in events) == events[-1].transcript
    return events


def test_a_committed_turn_has_a_files_text(server, long):
    with server.session(turn_detection=None, transcription={"model": "gpt-transcribe"}) as live:
        append(live, speak(3)[0])
        live.input_audio_buffer.clear()
        assert live.recv().type == "input_audio_buffer.cleared"
        previous = None
        for samples, words in (speak(5), speak(90), (np.zeros(RATE), [])):
            append(live, samples)
            live.input_audio_buffer.commit()
            events = next_turn(live)
            (committed,) = [event for event in events if event.type == "input_audio_buffer.committed"]
            assert (events[-1].transcript, committed.previous_item_id) == (text_of(words), previous)
            previous = committed.item_id


def test_a_pause_ends_a_turn(server):
    clips, words = zip(speak(4), speak(6, seed=1), strict=True)
    samples, times = apart(clips)
    with server.session() as live:
        for offset in (0, len(samples) / RATE):
            append(live, samples)
            for said, (start, end) in zip(words, times, strict=True):
                started, stopped, _, _, completed = next_turn(live)
                assert completed.transcript == text_of(said)
                assert started.audio_start_ms == pytest.approx(1000 * (offset + start), abs=40)
                assert stopped.audio_end_ms == pytest.approx(1000 * (offset + end), abs=40)
            live.input_audio_buffer.commit()
            assert next_turn(live)[-1].transcript == ""


def test_a_live_model_writes_before_the_turn_ends(server):
    samples, words = speak(24)
    with server.session(transcription={"model": "gpt-live-transcribe"}) as live:
        append(live, samples)
        live.input_audio_buffer.commit()
        events = next_turn(live)
    assert events[0].type == f"{TRANSCRIPTION}.delta" and events[-1].transcript == text_of(words)


@pytest.mark.parametrize(("kind", "subtype"), [("audio/pcmu", "ULAW"), ("audio/pcma", "ALAW")])
def test_telephone_audio(server, kind, subtype):
    samples, _ = speak(8)
    expected = server.transcribe(encoded(soxr.resample(samples, RATE, 8000), "WAV", subtype, 8000)).text
    with server.session(format={"type": kind}) as live:
        append(live, samples, subtype, 8000)
        live.input_audio_buffer.commit()
        assert next_turn(live)[-1].transcript == expected != ""


def test_a_bad_event_gets_an_error_and_the_session_goes_on(server):
    events = [
        {"type": "input_audio_buffer.commit"},
        {"type": "input_audio_buffer.append", "audio": "a"},
        {"type": "response.create"},
        {"type": "session.update", "session": {"audio": {"input": {"format": {"rate": 1}}}}},
        {"type": "session.update", "session": {"audio": {"input": {"transcription": {"keywords": ["x"]}}}}},
    ]
    samples, words = speak(3)
    with server.session() as live:
        for number, event in enumerate(events):
            live.send_raw(json.dumps(event | {"event_id": str(number)}))
            assert live.recv().error.event_id == str(number)
        for message in ("", "[", b"\xff"):
            live.send_raw(message)
            assert live.recv().type == "error"
        append(live, samples)
        live.input_audio_buffer.commit()
        assert next_turn(live)[-1].transcript == text_of(words)


def test_sigterm_lets_accepted_requests_finish(server):
    samples, words = speak(4)
    with server.session() as live, server.unfinished_upload(encoded(samples)) as connection:
        server.wait_for(requests=1)
        server.process.terminate()
        with pytest.raises(ConnectionClosed):
            live.recv()
        connection.sendall(b"\n")
        assert text_of(words) in connection.makefile().read()
    assert (server.process.wait(60), server.process.stderr.read()) == (0, "")
