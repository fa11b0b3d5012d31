import math
import re
import signal

import pytest
import torch
from torch.testing import assert_close

from asrtool.config import parse_config
from asrtool.errors import Stopped, UserError
from asrtool.lm import WordLm, load_lm
from asrtool.lm.neural import NeuralLm, NeuralLmConfig
from asrtool.tensors import Padded, map_tensors, pad, reorder
from asrtool.training.language_model import hold_out
from tests.lm.arpas import CPU, fused_scores, pieces
from tests.runs import before_step

MODELS = {
    "transformer": {"kind": "transformer", "layers": 2, "dim": 16, "heads": 2, "feed_forward": 16},
    "lstm": {"kind": "lstm", "layers": 2, "dim": 16},
}
TRAIN = "{epochs: 2, batch_tokens: 600, precision: fp32, optimizer: {lr: 0.02}}"


def figures(output):
    return [float(number) for number in re.findall(r"([\d.]+) a (?:token|word)", output)]


@pytest.fixture
def dev(sentences, tmp_path):
    (tmp_path / "dev.txt").write_text("\n".join(sentences[300:]))
    return tmp_path / "dev.txt"


@pytest.fixture
def train(command, char_model, text, dev, tmp_path):
    def run(name, kind="transformer", *options):
        (tmp_path / "lm.yaml").write_text(f"model: {MODELS[kind]}\ntrain: {TRAIN}\n")
        settings = ["--config", tmp_path / "lm.yaml", "--dev", dev, "--device", "cpu", *options]
        return command("lm", char_model, text, tmp_path / name, *settings)

    return run


def test_the_perplexity_is_kenlms(kenlm, command, char_model, text, dev, sentences, tokenizers, tmp_path):
    output = command("lm", char_model, text, tmp_path / "lm.arpa", "--dev", dev)
    peer, spelt = (
        kenlm.Model(str(tmp_path / "lm.arpa")),
        [pieces(tokenizers["char"], s) for s in sentences[300:]],
    )
    total = sum(peer.score(" ".join(row)) for row in spelt)
    counts = [sum(len(row) + 1 for row in spelt), sum(len(s.split()) + 1 for s in sentences[300:])]
    assert peer.order == 6
    assert figures(output) == pytest.approx([10 ** (-total / count) for count in counts], rel=1e-4)
    assert command("lm", char_model, dev, tmp_path / "lm.arpa", "--evaluate") == output


def test_a_word_model_leaves_unknown_words_out(kenlm, command, char_model, text, dev, tokenizers, tmp_path):
    output = command("lm", char_model, text, tmp_path / "lm.arpa", "--words", "--order", 2, "--dev", dev)
    peer = kenlm.Model(str(tmp_path / "lm.arpa"))
    scores = [entry for line in dev.read_text().splitlines() for entry in peer.full_scores(line)]
    known = [score for score, _, unknown in scores if not unknown]
    assert figures(output) == pytest.approx([10 ** (-sum(known) / len(known))], rel=1e-4)
    assert f"{len(scores) - len(known)} unknown" in output and len(known) < len(scores)
    assert isinstance(load_lm(tmp_path / "lm.arpa", tokenizers["bpe"], CPU), WordLm)


def test_the_same_text_gives_the_same_gzipped_bytes(command, char_model, text, tmp_path):
    assert "training text" in command("lm", char_model, text, tmp_path / "a.gz")
    text.write_text("\n".join(reversed(text.read_text().lower().splitlines())))
    command("lm", char_model, text, tmp_path / "b.gz")
    assert (tmp_path / "a.gz").read_bytes() == (tmp_path / "b.gz").read_bytes()
    assert (tmp_path / "a.gz").read_bytes().startswith(b"\x1f\x8b")


def test_a_forgotten_output_costs_no_input(command, train, char_model, text, dev, tmp_path):
    before = dev.read_bytes()
    with pytest.raises(UserError, match="would be lost"):
        command("lm", char_model, text, dev)
    with pytest.raises(UserError, match="is an input"):
        command("lm", char_model, text, dev, dev, "--overwrite")
    with pytest.raises(UserError, match="holds other files"):
        train(char_model)
    with pytest.raises(UserError, match="name a new directory"):
        train(dev)
    assert dev.read_bytes() == before


@pytest.mark.parametrize("kind", MODELS)
def test_neural_stepwise_scores_equal_teacher_forcing_under_reordering(kind, tokenizers, no_grad):
    """20 steps outgrow the Transformer's first cache. The audio's precision is not the model's."""
    torch.manual_seed(0)
    vocabulary = tokenizers["char"].vocabulary
    lm = NeuralLm(parse_config(NeuralLmConfig, {"model": MODELS[kind]}, ""), vocabulary).eval()
    state = lm.start(Padded(torch.zeros(3, 5, 4, dtype=torch.bfloat16), torch.tensor([5, 2, 3])), 2)
    totals, tokens = torch.zeros(3, 2), torch.zeros(3, 2, 0, dtype=torch.long)
    for step in range(20):
        if step == 3:
            state, totals, tokens = map_tensors(lambda x: x[[0, 2]], (state, totals, tokens))
        parent, token = torch.randint(2, totals.shape), torch.randint(3, vocabulary.size, totals.shape)
        scores = reorder(totals[..., None] + lm.score(state, None), parent)
        totals = scores.gather(2, token[..., None])[..., 0]
        tokens = torch.cat([reorder(tokens, parent), token[..., None]], 2)
        state = lm.advance(state, parent, token)
    ended = totals + lm.score(state, None)[..., vocabulary.end]
    assert_close(ended.flatten(), -lm.losses(pad(list(tokens.flatten(0, 1)))), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("kind", MODELS)
def test_a_neural_model_learns_and_serves_only_its_tokens(
    kind, train, sentences, tokenizers, tmp_path, caplog
):
    tokenizer, reported = tokenizers["char"], figures(train("lm", kind))[0]
    total = sum(fused_scores(load_lm(tmp_path / "lm", tokenizer, CPU), tokenizer, sentences[300:]))
    count = sum(len(sentence) + 1 for sentence in sentences[300:])
    assert reported == pytest.approx(math.exp(-total / count), rel=1e-4)
    assert reported == pytest.approx(figures(caplog.text)[-1], rel=1e-3)
    assert reported < 0.7 * tokenizer.vocabulary.size
    with pytest.raises(UserError, match="another model's tokens"):
        load_lm(tmp_path / "lm/model", tokenizers["bpe"], CPU)


def test_a_run_that_is_stopped_ends_with_the_same_weights(train, tmp_path, monkeypatch):
    train("whole")
    before_step(monkeypatch, 3, lambda _: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(Stopped):
        train("broken")
    with pytest.raises(UserError, match=r"holds a run with model\.dim = 16"):
        train("broken", "transformer", "--set", "model.dim=8")
    train("broken")
    weights = [(tmp_path / name / "model/lm.safetensors").read_bytes() for name in ("whole", "broken")]
    assert weights[0] == weights[1]


def test_keys_for_speech_are_refused(train):
    with pytest.raises(UserError, match="batch_seconds is for speech"):
        train("lm", "lstm", "--set", "train.batch_seconds=10")


def test_no_held_out_sentence_is_trained_on(sentences):
    training, held = hold_out(sentences * 2)
    assert held and not set(training) & set(held)
    assert set(training + held) == set(sentences)


def test_another_tools_arpa_is_not_written_over(command, char_model, text, tmp_path):
    command("lm", char_model, text, tmp_path / "lm.arpa", "--words")
    foreign = (tmp_path / "lm.arpa").read_text().split("\n", 1)[1]
    (tmp_path / "lm.arpa").write_text(foreign)
    with pytest.raises(UserError, match="would be lost"):
        command("lm", char_model, text, tmp_path / "lm.arpa")
    assert (tmp_path / "lm.arpa").read_text() == foreign
    command("lm", char_model, text, tmp_path / "lm.arpa", "--overwrite")
    assert (tmp_path / "lm.arpa").read_text() != foreign


def test_running_out_of_memory_ends_in_a_message(command, char_model, text, tmp_path, monkeypatch):
    monkeypatch.setattr("asrtool.lm.build.estimate", lambda *_: bytearray(2**62))
    with pytest.raises(UserError, match="out of memory while counting"):
        command("lm", char_model, text, tmp_path / "lm.arpa")
    assert not (tmp_path / "lm.arpa").exists()


def test_held_out_text_may_have_many_unknown_tokens(command, char_model, text, dev, tmp_path, caplog):
    dev.write_text("BA 胸沫蝉", "utf-8")
    output = command("lm", char_model, text, tmp_path / "lm.arpa", "--dev", dev)
    assert "cannot spell 60%" in caplog.text and "6 tokens" in output
    assert command("lm", char_model, dev, tmp_path / "lm.arpa", "--evaluate") == output
