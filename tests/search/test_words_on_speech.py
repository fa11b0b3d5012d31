"""The word search as users run it, with a weak model on real speech."""

from rapidfuzz.distance import Levenshtein

from asrtool import Recognizer
from asrtool.data.tables import read_table


def test_a_word_trigram_of_the_training_text_helps_a_weak_model(command, real_data, tmp_path):
    corpus, model = real_data / "MiniLibriSpeech", real_data / "mini-ctc"
    texts = {key: text for table in corpus.rglob("*.trans.txt") for key, text in read_table(table).items()}
    training = (texts[path.stem] for path in (corpus / "train-clean-5").rglob("*.opus"))
    (tmp_path / "train.txt").write_text("\n".join(training))
    command("lm", model, tmp_path / "train.txt", tmp_path / "words.arpa", "--words")
    chosen = (corpus / "dev-300.ids").read_text().split()[::30]
    files = [path for path in sorted((corpus / "dev-clean-2").rglob("*.opus")) if path.stem in chosen]

    def errors(transcripts):
        pairs = zip(files, transcripts, strict=True)
        return sum(
            Levenshtein.distance(texts[path.stem].split(), heard.text.split()) for path, heard in pairs
        )

    recognizer = Recognizer.load(model, "cpu", "fp32")
    found = recognizer.transcribe(files, lm=tmp_path / "words.arpa", nbest=5, word_times=True, vad=False)
    assert errors(found) < 0.8 * errors(recognizer.transcribe(files, search="greedy", vad=False))
    for transcript in found:
        assert [word.text for word in transcript.words] == transcript.text.split()
        assert len(dict(transcript.nbest)) == 5
