"""A pronouncing lexicon, and the loss over its phones."""

import itertools
import math

import pytest
import torch

from asrtool.checkpoints.sources import load_model
from asrtool.data.tables import read_table
from asrtool.errors import UserError
from asrtool.models.ctc import PhoneHead
from asrtool.tensors import Padded, pad
from asrtool.text.pronunciations import parse_lexicon, pronounce
from asrtool.text.tokens import UnitConfig, build_tokenizer
from asrtool.training.phones import read_lexicon
from asrtool.training.updates import Updater

DEEPER = "model.encoder.layers=3"


@pytest.fixture
def lexicon(small_corpus, tmp_path):
    """A word's phones are its first two letters."""
    words = {word for text in read_table(small_corpus.train / "text").values() for word in text.split()}
    path = tmp_path / "lexicon.txt"
    path.write_text("".join(f"{word} {' '.join(word[:2])}\n" for word in words))
    return path


@pytest.mark.parametrize(
    "text",
    [
        "READ  R IY1 D\nREAD  R EH1 D\nIT'S\tIH1 T S\n",
        ";;; CMUdict\nread R IY1 D # verb\nread(2) R EH1 D\n\nit's IH0 T S\n",
        "\ufeffread 1.0 R IY D\r\nread 0.25 R EH D\r\nit's 1 IH T S\r\n",
    ],
)
def test_each_form_of_lexicon_reads_alike(text, tmp_path):
    (tmp_path / "lexicon").write_bytes(text.encode())
    assert read_lexicon(str(tmp_path / "lexicon")) == {"read": ("R", "IY", "D"), "it's": ("IH", "T", "S")}


def test_words_are_found_in_written_text_and_tones_are_kept():
    lexicon = parse_lexicon(["IT'S IH1 T S", "<noise> NSN", "妈 m a1", "马 m a3"])
    assert pronounce("“It’s, Tom <NOISE> 妈马。", lexicon) == [
        ("IH", "T", "S"),
        (),
        ("NSN",),
        ("m", "a1"),
        ("m", "a3"),
    ]


def test_cmudict_has_its_39_phones():
    lexicon = read_lexicon("cmudict")
    assert lexicon["speech"] == ("S", "P", "IY", "CH")
    assert len({phone for phones in lexicon.values() for phone in phones}) == 39


def test_the_loss_equals_a_sum_over_all_paths():
    torch.manual_seed(0)
    tokenizer = build_tokenizer(UnitConfig(), ["on off"])
    head, frames = PhoneHead(3, tokenizer, {"on": ("A", "N")}, ["A", "N"], 1), torch.randn(2, 5, 3)
    targets = pad([torch.tensor(tokenizer.encode(text), dtype=torch.long) for text in ("off on", "")])
    losses = head.loss(Padded(frames, torch.tensor([5, 3])), targets)
    for row, count, labels in [(0, 5, [1, 2, 3]), (1, 3, [])]:
        chances = head.output(frames[row]).softmax(1).tolist()
        total = sum(
            math.prod(chances[frame][label] for frame, label in enumerate(path))
            for path in itertools.product(range(4), repeat=count)
            if [label for label, _ in itertools.groupby(path) if label] == labels
        )
        assert losses[row].item() == pytest.approx(-math.log(total), rel=1e-5)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_the_phones_teach_only_the_lower_blocks(small_corpus, lexicon, checkpointing):
    task = small_corpus.task(
        DEEPER, f"train.phones.lexicon={lexicon}", f"train.activation_checkpointing={checkpointing}"
    )
    Updater(task.model.train(), task.config.train)
    task.train_set.load([0, 1]).losses(task.model, task.model.device)["phones"].backward()
    taught = [block.norm.weight.grad is not None for block in task.model.encoder.blocks]
    assert taught == [True, True, False]


def test_the_loss_falls_and_the_model_needs_no_lexicon(small_corpus, lexicon, tmp_path):
    records, setting = [], f"train.phones.lexicon={lexicon}"
    model = small_corpus.fit(tmp_path / "exp", setting, "train.optimizer.lr=1e-2", callbacks=[records.append])
    assert records[1]["train_phones"] < records[0]["train_phones"]

    lexicon.write_text(lexicon.read_text().replace("\n", " x\n"))
    with pytest.raises(UserError, match="lexicon"):
        small_corpus.fit(tmp_path / "exp", setting, "train.optimizer.lr=1e-2", "train.epochs=3")
    lexicon.unlink()
    assert load_model(model).model.phones is None


def test_mistakes_name_their_cause(small_corpus, lexicon):
    with pytest.raises(UserError, match="needs a conformer"):
        small_corpus.task(f"train.phones.lexicon={lexicon}", "model.encoder={kind: rnn, layers: 1, dim: 8}")
    lexicon.write_text("eins AY N S\n")
    with pytest.raises(UserError, match="only 0% of the training"):
        small_corpus.task(f"train.phones.lexicon={lexicon}")
