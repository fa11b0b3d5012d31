import pytest

from asrtool.inference.tuning import choose_weights

GRIDS = {
    "lm_weight": (0, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1, 1.3, 1.6, 2),
    "ctc_weight": (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1),
    "penalty": (-2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3),
}
START = {"lm_weight": 0.3, "ctc_weight": 0.3, "penalty": 0}


def test_coupled_weights_are_found_with_few_decodes():
    asked = []

    def errors(w):
        asked.append(tuple(w.values()))
        misses = (
            4 * (w["lm_weight"] - 0.8),
            5 * (w["ctc_weight"] - 0.7),
            w["penalty"] - 1.25 * w["lm_weight"],
        )
        return round(40 + 50 * sum(miss**2 for miss in misses))

    assert choose_weights(errors, START, GRIDS) == {"lm_weight": 0.8, "ctc_weight": 0.7, "penalty": 1}
    assert len(set(asked)) == len(asked) < 40


@pytest.mark.parametrize(
    ("counts", "chosen"),
    [
        ([20, 20, 20, 20, 20, 20, 20], 0.3),
        ([20, 20, 20, 20, 19, 20, 19], 0.3),  # single errors
        ([90, 60, 40, 20, 20, 20, 60], 0.7),  # the middle of a plateau
        ([90, 90, 20, 90, 90, 90, 90], 0.3),  # cliffs on both sides
        ([0, 0, 0, 0, 0, 0, 0], 0.3),
    ],
)
def test_what_is_chosen_on_a_small_set(counts, chosen):
    errors = dict(zip(GRIDS["ctc_weight"], counts, strict=True))
    assert choose_weights(lambda w: errors[w["ctc_weight"]], {"ctc_weight": 0.3}, GRIDS) == {
        "ctc_weight": chosen
    }
