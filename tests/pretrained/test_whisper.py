"""Whisper's prompt, languages, timestamps and fallbacks, on random weights."""

import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
import yaml

from asrtool import Recognizer, UserError
from asrtool.checkpoints.model_dir import save_system
from asrtool.checkpoints.sources import load_model
from asrtool.config import read_yaml
from asrtool.features.pauses import Span
from asrtool.features.vad import STEP_SECONDS
from asrtool.inference.coverage import split_at_missed_speech
from asrtool.inference.engine import Engine
from asrtool.inference.inputs import Source, as_input
from asrtool.inference.segmenting import Cut
from asrtool.search.alignment import TokenSpan
from asrtool.search.attention_alignment import align_by_attention
from asrtool.search.beam import Hypothesis, Segment
from asrtool.search.decoding import DecodeConfig, search
from asrtool.search.prompted import Expected, Hints
from tests.pretrained.sources import audio
from tests.pretrained.tiny_whisper import END, FIRST_TIME, IDS, POSITIONS, SIZE, START, write_whisper
from tests.tiny import alone, random_frames

pytestmark = pytest.mark.usefixtures("no_grad")


@pytest.fixture
def system(checkpoint):
    return load_model(write_whisper(checkpoint))


@pytest.mark.parametrize(
    "generation",
    [
        {"language": "german", "task": "translate"},
        {"language": "de", "task": "translate"},
        {"language": "<|de|>", "task": "translate"},
        {"forced_decoder_ids": [[1, IDS["de"]], [2, IDS["translate"]]]},
    ],
)
def test_a_checkpoints_language_and_task_are_its_defaults(generation, checkpoint):
    system = load_model(write_whisper(checkpoint, **generation))
    assert (system.config.decode.language, system.config.decode.task) == ("de", "translate")
    assert system.targets("") == [IDS["de"], IDS["translate"], IDS["notimestamps"]]


def test_a_language_that_the_checkpoint_lacks_is_refused(checkpoint):
    with pytest.raises(UserError, match=r"generation_config.*no language 'fr'"):
        load_model(write_whisper(checkpoint, language="French"))


def test_the_folders_of_transformers_4_and_5_load_alike(checkpoint):
    old = load_model(folder := write_whisper(checkpoint))
    assert old.tokenizer.pieces[FIRST_TIME::50] == ["<|0.00|>", "<|1.00|>", "<|2.00|>"]
    assert old.tokenizer.decode(old.tokenizer.encode("Grüße, 世界")) == "Grüße, 世界"
    front = json.loads((folder / "preprocessor_config.json").read_text())
    for name in ("preprocessor_config.json", "vocab.json", "merges.txt", "added_tokens.json"):
        (folder / name).unlink()
    (folder / "processor_config.json").write_text(json.dumps({"feature_extractor": front}))
    with pytest.raises(UserError, match="save the processor"):
        load_model(folder)
    old.tokenizer.save(folder)
    assert load_model(folder).config == old.config


def test_an_english_model_takes_no_language_and_no_task(checkpoint):
    recognizer = Recognizer.load(write_whisper(checkpoint, is_multilingual=False, language="en"))
    assert recognizer.system.targets("") == [IDS["notimestamps"]]
    with pytest.raises(UserError, match="not trained to translate"):
        recognizer.engine(task="translate")


def test_a_model_without_a_prompt_refuses_one(checkpoint):
    with pytest.raises(UserError, match="reads no prompt"):
        Recognizer.load(checkpoint("parakeet_ctc")).engine(prompt="Kaldi")


@pytest.mark.parametrize("window", [200, None])
def test_the_first_releases_whisper_gains_the_other_tokens(window, system, tmp_path):
    save_system(system, tmp_path / "model")
    stored = read_yaml(tmp_path / "model/config.yaml")
    decoder, stored["model"]["subsampler"]["window"] = stored["model"]["decoder"], window
    decoder["prompt"] = {key: decoder["prompt"][key] for key in ("languages", "task", "never", "never_first")}
    (tmp_path / "model/config.yaml").write_text(yaml.safe_dump(stored))
    expected = system.model.decoder.prompt.model_copy(update={} if window else {"timestamps": None})
    assert load_model(tmp_path / "model").model.decoder.prompt == expected


def greedy_by_openais_rules(decoder, encoded, prefix):
    """The text's tokens and the timestamps' frames, from a whole forward pass for each token."""
    written = []
    while len(prefix) + len(written) < POSITIONS - 1:
        logits = decoder(encoded, torch.tensor([prefix + written]))[0, -1]
        times = [token for token in written if token >= FIRST_TIME]
        logits[END + 1 : FIRST_TIME] = -torch.inf
        if not written:
            logits[:FIRST_TIME] = -torch.inf
        elif len(times) % 2 == 0:  # a segment has just closed
            logits[:END] = logits[FIRST_TIME : times[-1]] = -torch.inf
        elif written[-1] >= FIRST_TIME:
            logits[END if len(written) == 1 else FIRST_TIME :] = -torch.inf
        else:
            logits[FIRST_TIME : times[-1] + 1] = -torch.inf
        if logits[FIRST_TIME:].logsumexp(0) > logits[:FIRST_TIME].max():
            logits[:FIRST_TIME] = -torch.inf
        if (token := int(logits.argmax())) == END:
            break
        written.append(token)
    return [t for t in written if t < END], [t - FIRST_TIME for t in written if t >= FIRST_TIME]


@pytest.mark.parametrize(("task", "context"), [("transcribe", []), ("translate", list(range(30)))])
def test_greedy_search_follows_openais_rules_for_timestamps(task, context, system):
    encoded, options = (
        random_frames([100, 60, 80], 8),
        DecodeConfig(search="greedy", language="de", task=task),
    )
    prefix = [IDS["startofprev"], *context[-19:]] * bool(context) + [START, IDS["de"], IDS[task]]
    for row, (found,) in enumerate(search(system.model, encoded, options, hints=Hints(context))):
        text, frames = greedy_by_openais_rules(system.model.decoder, alone(encoded, row), prefix)
        assert list(found.tokens) == text
        assert [frame for segment in found.segments for frame in segment[:2]][:2][: len(frames)] == frames[:2]
        assert sum(segment.tokens for segment in found.segments) == len(text)


def test_a_model_that_refuses_timestamps_decodes_as_it_does_without_them(system, monkeypatch):
    decoder, encoded = system.model.decoder, random_frames([100, 60], 8)
    logits = decoder.logits
    monkeypatch.setattr(decoder, "logits", lambda x: logits(x) - 30 * (torch.arange(SIZE) >= FIRST_TIME))
    options = [DecodeConfig(search="greedy", timestamps=timestamps) for timestamps in (True, False)]
    for (asked,), (plain,) in zip(*(search(system.model, encoded, own) for own in options), strict=True):
        assert asked.tokens and asked.tokens == plain.tokens[: len(asked.tokens)]


def test_a_result_does_not_depend_on_the_batch(system):
    encoded, options = random_frames([100, 60, 80], 8), DecodeConfig(beam=3, per_token=True)
    expected = [Expected("de", 1e9), None, Expected("ko", 1e9)]
    together = search(system.model, encoded, options, hints=Hints([5, 6], expected))
    assert [together[0][0].language, together[2][0].language] == ["de", "ko"]
    for row, (found,) in enumerate(together):
        ((single,),) = search(
            system.model, alone(encoded, row), options, hints=Hints([5, 6], [expected[row]])
        )
        assert replace(found, score=0) == replace(single, score=0)


def test_the_pieces_of_a_recording_share_one_language(system):
    engine, samples = Recognizer(system).engine(vad=False, search="greedy"), np.tile(audio(), 8)
    (found,) = engine.cut([as_input(samples, "a", 16000, engine.reader)])
    (language,) = {cut.language for cut in found.cuts}
    assert len(found.cuts) > 2 and language in ("en", "de", "ko")
    assert {part.language for part in engine.decode(found.cuts) if part.text} == {language}


def test_the_json_has_the_language_and_the_words_times(checkpoint, command, tmp_path):
    soundfile.write(tmp_path / "a.wav", audio(), 16000)
    options = ["--no-vad", "--format", "json", "--language", "ko", "--task", "translate", "--prompt", "Hi"]
    command("decode", write_whisper(checkpoint), tmp_path / "a.wav", "--out", tmp_path / "out", *options)
    (found,) = json.loads((tmp_path / "out/transcripts.json").read_text())
    assert found["language"] == "ko"
    assert found["words"] and all(0 <= w["start"] <= w["end"] <= found["seconds"] for w in found["words"])


def test_a_poor_result_gives_way_to_a_better_one_without_the_prompt(system, monkeypatch):
    def answer(self, encoded, options):
        text, score = ("led astray", -1.5) if options.prompt else ("right", -0.3)
        return [[Hypothesis(tuple(system.tokenizer.encode(text)), score)]]

    monkeypatch.setattr(Engine, "hypotheses", answer)
    assert Recognizer(system).transcribe(audio(), vad=False, prompt="Hi").text == "right"


@pytest.mark.parametrize(
    ("segments", "pause"),
    [
        ([(0, 4, 12), (4, 8, 12), (8, 12, 12)], None),
        ([(0, 4, 12), (4, 8, 12)], 8),
        ([(4, 8, 12), (8, 12, 12)], 4),
        ([(0, 8, 5), (8, 12, 12)], 4),  # its times cover two sentences, and its tokens only the second
        ([(0, 8, 20), (8, 12, 12)], 4),  # the same, with enough tokens for all the speech but not the pauses
        ([(0, 8, 5), (8, 12, 12)], None),  # a slow speaker
    ],
)
def test_a_piece_is_split_at_a_pause_beside_the_speech_that_is_missed(segments, pause, monkeypatch):
    times = torch.arange(0, 12, STEP_SECONDS)
    speech = ((times % 4 > 0.5) & (times % 4 < 3.5) & ((times - 8).abs() > 0.4)).float()
    speech[(times - (pause or 0)).abs() < 0.7] = 0
    monkeypatch.setattr("asrtool.inference.coverage.detect_speech", lambda *_: speech)
    cut = Cut(Source(1200, 0.01, lambda span: None, lambda span: None, 16000), Span(0, 1200))
    timed = [Segment(50 * start, 50 * stop, count) for start, stop, count in segments]
    tokens = [TokenSpan(start, start + 10, 1) for start in range(200 if pause else 0, 600, 40)]
    parts = split_at_missed_speech(cut, timed, lambda: tokens, 0.02)
    assert [part.seconds for part in parts] == (pytest.approx([pause, 12 - pause], abs=0.5) if pause else [])


@pytest.mark.parametrize("heads", [((1, 0),), ()])
def test_tokens_lie_where_the_alignment_heads_look(heads, system, monkeypatch):
    decoder, spans = system.model.decoder, [(10, 20), (20, 26), (26, 40)]
    decoder.prompt = decoder.prompt.model_copy(update={"alignment_heads": heads})
    maps = torch.full((1, 2, 6, 100), 0.01)
    for row, (start, stop) in enumerate([(0, 10), (0, 10), *spans, (40, 100)]):
        maps[0, 0, row, start:stop] = 1
    layers = [(torch.ones(1, 6, 8), maps.flip(3)), (torch.ones(1, 6, 8), maps)]
    monkeypatch.setattr(decoder, "layer_outputs", lambda *_: iter(layers))
    path = align_by_attention(decoder, torch.zeros(100, 8), 50, [IDS["en"], IDS["transcribe"]], [3, 3, 4])
    assert torch.tensor([span[:2] for span in path.spans]).sub(torch.tensor(spans)).abs().max() <= 1


LAYOUTS = {
    "english": {},
    "large_v3": {"num_mel_bins": 128},
    "turbo": {"num_mel_bins": 128, "encoder_layers": 4},
    "distilled": {"encoder_layers": 3, "decoder_layers": 1},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_equals_transformers(layout, checkpoint):
    transformers = pytest.importorskip("transformers")
    heads = [[1, 0], [7, 1]] if layout == "distilled" else [[1, 0]]
    folder = write_whisper(checkpoint, is_multilingual=layout != "english", alignment_heads=heads)
    generation = (folder / "generation_config.json").read_text()
    torch.manual_seed(0)
    config = transformers.WhisperConfig.from_pretrained(folder, init_std=0.3, **LAYOUTS[layout])
    theirs = transformers.WhisperForConditionalGeneration(config).eval()
    front = transformers.WhisperFeatureExtractor(feature_size=config.num_mel_bins, chunk_length=2)
    for part in (theirs, front):
        part.save_pretrained(folder)
    (folder / "generation_config.json").write_text(generation)

    recognizer = Recognizer.load(folder, "cpu", "fp32")
    engine, tokens = recognizer.engine(vad=False), torch.tensor([[START, *recognizer.system.targets("abc")]])
    (found,) = engine.cut([as_input(audio(), "a", 16000, engine.reader)])
    ours = recognizer.system.model.decoder(engine.encode(found.cuts).outputs[0], tokens)
    expected = theirs(**front(audio(), sampling_rate=16000, return_tensors="pt"), decoder_input_ids=tokens)
    torch.testing.assert_close(ours, expected.logits, atol=1e-3, rtol=0)
    assert recognizer.transcribe(audio(), vad=False, word_times=True).words
