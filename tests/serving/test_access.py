"""Who may use the server."""

import socket

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from asrtool import UserError
from asrtool.serving.access import Guard, listen


def status(key, path="/v1/models", **headers):
    """404 means that the guard let the request through."""
    return TestClient(Guard(FastAPI(), key)).get(path, headers=headers).status_code


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8000", "127.0.0.1:80", "[::1]", "[::1]:8000"])
def test_without_a_key_loopback_names_are_let_in(host):
    assert status(None, host=host) == status(None, host=host, origin=f"http://{host}") == 404


@pytest.mark.parametrize("host", ["page.example", "localhost.example:8000", "127.0.0.1.example", "[::2]", ""])
def test_without_a_key_any_other_name_may_have_been_rebound(host):
    assert status(None, host=host, origin=f"http://{host}") == status(None, "/health", host=host) == 403


@pytest.mark.parametrize("origin", ["https://page.example", "http://localhost:3000", "null", ""])
@pytest.mark.parametrize("key", [None, "right"])
def test_pages_from_other_origins_are_kept_out(origin, key):
    assert status(key, host="localhost:8000", origin=origin, authorization="Bearer right") == 403


def test_a_key_is_needed_for_all_but_the_health_check():
    for wrong in ("", "Bearer", "Bearer righ", "Basic right", "Bearer é".encode()):
        assert status("right", authorization=wrong) == 401
    assert (
        status("right", host="asr.example", authorization="bearer right") == status("right", "/health") == 404
    )


@pytest.mark.parametrize("key", [None, ""])
def test_an_open_address_without_a_key_is_refused_before_it_is_bound(key, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it was bound"))
    with pytest.raises(UserError, match="ASRTOOL_API_KEY"):
        listen("0.0.0.0", 0, key)


def test_a_port_in_use_is_named():
    with listen("127.0.0.1", 0, None) as first, pytest.raises(UserError, match=r"in use.*--port"):
        listen(*first.getsockname(), None)
