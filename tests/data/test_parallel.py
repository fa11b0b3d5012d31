import time

import pytest

from asrtool.data.datadir import Utterance
from asrtool.data.parallel import map_utterances, ordered_map
from asrtool.errors import UserError

UTTERANCES = [Utterance(f"u{index}", "s") for index in range(30)]


def number(utterance):
    if utterance.id in ("u3", "u20"):
        raise UserError("unreadable")
    return int(utterance.id[1:])


def test_results_keep_their_order_and_the_read_ahead_is_bounded():
    taken = []
    items = (taken.append(item) or item for item in range(20))
    results = ordered_map(lambda item: time.sleep(0.002 * (item % 3)) or item, items, workers=3, ahead=4)
    assert next(results) == 0
    assert len(taken) == 5
    assert list(results) == list(range(1, 20))


@pytest.mark.parametrize("workers", [1, 3])
def test_faults_are_raised_together_or_listed(workers, caplog):
    with pytest.raises(UserError, match=r"(?s)u3: unreadable.*u20: unreadable.*--skip-bad"):
        list(map_utterances(number, UTTERANCES, False, workers))
    kept = [result for _, result in map_utterances(number, UTTERANCES, True, workers)]
    assert kept == [index for index in range(30) if index not in (3, 20)]
    assert "u3: unreadable\n  u20: unreadable" in caplog.text
