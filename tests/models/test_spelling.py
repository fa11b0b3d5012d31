import pytest
import torch
import torch.nn.functional as F

from asrtool.models.ctc import LETTERS, SpellingHead
from asrtool.tensors import pad
from asrtool.text.tokens import SubwordConfig, UnitConfig, build_tokenizer
from tests.tiny import random_frames

TEXTS = ["Sixty sixteen", "да, нет", ""]


@pytest.mark.parametrize("config", [UnitConfig(kind="word"), UnitConfig(), SubwordConfig(size=22)])
def test_any_tokens_give_the_ctc_loss_of_the_letters_and_too_many_letters_give_none(config):
    tokenizer, head = build_tokenizer(config, TEXTS), SpellingHead(4)
    head.learn_spellings(tokenizer)
    encoded = random_frames([20, 9, 5, 6], 4, garbage=0)
    targets = pad([torch.tensor(tokenizer.encode(text), dtype=torch.long) for text in [*TEXTS, TEXTS[0]]])
    *losses, crowded = head.loss(encoded, targets).tolist()
    assert crowded == 0
    for row, letters in enumerate(["sixtysixteen", "данет", ""]):
        log_probs = head.output(encoded.values[row, : encoded.lengths[row]]).log_softmax(1)
        labels = torch.tensor([ord(letter) % LETTERS + 1 for letter in letters], dtype=torch.long)
        expected = F.ctc_loss(log_probs, labels, [len(log_probs)], [len(labels)], reduction="sum")
        assert losses[row] == pytest.approx(expected.item(), rel=1e-5)
