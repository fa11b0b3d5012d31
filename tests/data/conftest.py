import numpy as np
import pytest
import soundfile


@pytest.fixture(scope="session")
def voice():
    """Three seconds at any rate: gliding harmonics, different at each moment and below 3.5 kHz."""

    def at(rate=16000, seconds=3.0):
        time = np.arange(round(rate * seconds)) / rate
        phase = 2 * np.pi * (150 * time + 15 * time**2)
        return (sum(np.sin(k * phase) / k for k in range(1, 12)) * 0.2).astype(np.float32)

    return at


@pytest.fixture
def wav(tmp_path, voice):
    soundfile.write(tmp_path / "a.wav", voice(), 16000)
    return tmp_path / "a.wav"


@pytest.fixture
def directory(tmp_path):
    """Makes a data directory from its files' contents; `wav_scp` is wav.scp."""

    def make(name="data", **tables):
        (tmp_path / name).mkdir(exist_ok=True)
        for table, text in tables.items():
            (tmp_path / name / table.replace("_", ".")).write_bytes(text.encode())
        return tmp_path / name

    return make
