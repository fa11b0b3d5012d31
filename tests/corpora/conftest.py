import numpy as np
import pytest
import soundfile

from asrtool.data.datadir import read_data_dir


@pytest.fixture
def files(tmp_path):
    """Writes files under corpus/: text or bytes as given, and a number as that many seconds of audio."""

    random = np.random.default_rng(0)

    def write(contents):
        for name, content in contents.items():
            path = tmp_path / "corpus" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, int | float):
                soundfile.write(path, random.uniform(-0.1, 0.1, round(8000 * content)), 8000)
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "corpus"

    return write


@pytest.fixture
def prep(command, tmp_path):
    """Runs `asrtool prep`, and reads back the sets that it says it made."""

    def run(kind, source, *options):
        lines = command("prep", kind, source, tmp_path / "data", *options).splitlines()
        names = [line.rpartition(": ")[0].rpartition("/")[2] for line in lines]
        return {name: read_data_dir(tmp_path / "data" / name) for name in names}

    return run
