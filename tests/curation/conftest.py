import pytest
import soundfile

from asrtool.checkpoints.model_dir import save_system
from tests.tones import RATE, speak, tone_system


@pytest.fixture(scope="package")
def talk(tmp_path_factory):
    """A model, a file of 42 s in which phrases of four words are said, and the words."""
    directory, (samples, words) = tmp_path_factory.mktemp("talk"), speak(80)
    save_system(tone_system(), directory / "model")
    soundfile.write(directory / "talk.flac", samples, RATE)
    return directory / "model", directory / "talk.flac", words
