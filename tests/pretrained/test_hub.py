"""Fetching models, from a small Hub of the test's own."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

from asrtool import UserError
from asrtool.checkpoints.hub import download

NAME = "someone/model"
WHISPER = ["config.json", "generation_config.json", "tokenizer.json", "model.safetensors"]


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.asked.append(path)
        if "/tree/" in path:
            entries = [
                {"type": "file", "path": name, "size": len(text), "oid": "0"}
                for name, text in hub.files.items()
            ]
            self.answer(200, json.dumps(entries))
        elif path.startswith("/api/"):
            self.answer(200, json.dumps({"id": NAME, "sha": hub.commit}))
        elif hub.gated:
            self.answer(401, "", {"X-Error-Code": "GatedRepo"})
        else:
            commit, name = path.split("/resolve/")[1].split("/", 1)
            etag = hashlib.sha1(hub.files[name].encode()).hexdigest()
            self.answer(200, hub.files[name], {"ETag": etag, "X-Repo-Commit": commit})

    do_HEAD = do_GET

    def answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode() * (self.command == "GET"))

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.commit, server.gated, server.asked = with_names(*WHISPER), "a" * 40, False, []
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def with_names(*names):
    return {name: name for name in names}


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("wanted", "others"),
    [
        (WHISPER, ["pytorch_model.bin", "merges.txt", "onnx/config.json"]),
        (["config.json", "vocab.json", "merges.txt", "pytorch_model.bin"], ["training_args.bin"]),
    ],
)
def test_only_what_is_needed_is_fetched_and_only_once(wanted, others, hub):
    hub.files = with_names(*wanted, *others)
    assert files_in(folder := download(NAME)) == set(wanted)
    hub.asked.clear()
    assert (download(NAME), hub.asked) == (folder, [])


@pytest.mark.parametrize("listed", [True, False])
def test_a_cache_that_lacks_a_file_heals_from_the_same_revision(listed, hub):
    folder = download(NAME)
    if not listed:
        shutil.rmtree(folder.parents[1] / "trees")
    hub.commit = "b" * 40
    for name in WHISPER:
        (folder / name).resolve().unlink()
        assert download(NAME) == folder and files_in(folder) == set(WHISPER)


def test_without_a_network_a_whole_cache_serves_and_a_broken_one_is_named(hub, monkeypatch):
    folder = download(NAME)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    shutil.rmtree(folder.parents[1] / "trees")
    assert download(NAME) == folder
    (folder / "model.safetensors").resolve().unlink()
    with pytest.raises(UserError, match="is not whole"):
        download(NAME)


def test_espnets_layout_is_fetched_by_its_index(hub):
    index = "files: {asr_model_file: exp/a.pth}\nyaml_files: {asr_train_config: exp/config.yaml}"
    hub.files = with_names("exp/a.pth", "exp/config.yaml", "exp/lm.pth") | {"meta.yaml": index}
    assert files_in(download(NAME)) == {"meta.yaml", "exp/a.pth", "exp/config.yaml"}


@pytest.mark.parametrize("weights", ["model.nemo", "model.bin"])
def test_another_format_is_named(weights, hub):
    hub.files = with_names("config.json", weights)
    with pytest.raises(UserError, match=f"its weights are {weights}"):
        download(NAME)


def test_a_gated_model_says_to_log_in(hub):
    hub.gated = True
    with pytest.raises(UserError, match=r"gated.*log in"):
        download(NAME)
