"""What `decode` writes, against a corpus's own stm."""

import soundfile

from asrtool.checkpoints.model_dir import save_system
from tests.tones import RATE, speak, text_of, tone_system


def test_the_ctm_names_the_files_and_channels_of_the_stm(command, counts, write, tmp_path):
    save_system(tone_system(), tmp_path / "model")
    stm = ""
    for seed, (recording, channel) in enumerate([("left", "A"), ("right", "B")]):
        samples, words = speak(8, seed)
        soundfile.write(f"{recording}.wav", samples, RATE)
        stm += f"call {channel} ann 0 2 {text_of(words[:4])}\ncall {channel} ann 2 5 {text_of(words[4:])}\n"
    write("data/wav.scp", "left left.wav\nright right.wav\n")
    write("data/segments", "l1 left 0 2\nl2 left 2 -1\nr1 right 0 2\nr2 right 2 -1\n")
    write("data/reco2file_and_channel", "left call A\nright call B\n")
    command("decode", "model", "data", "--format", "ctm", "--out", "decoded")
    assert counts(write("ref.stm", stm), "decoded/ctm") == (16, 0, 0, 0)
