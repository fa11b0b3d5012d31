import logging

import pytest


@pytest.fixture(autouse=True)
def no_curves(small_run, monkeypatch):
    """Drawing takes longer than these runs. `small_run` has its picture by now."""
    monkeypatch.setattr("asrtool.training.records.draw_curves", lambda *arguments: None)


@pytest.fixture(autouse=True)
def notices(caplog):
    caplog.set_level(logging.INFO, "asrtool")
