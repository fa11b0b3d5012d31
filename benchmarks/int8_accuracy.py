"""What int8 costs in word errors against fp32, with case and punctuation left out.

    python benchmarks/int8_accuracy.py MODEL DATA_DIR [--ids FILE] [--language en] [--bound]

With --bound, fp32 decodes only the utterances in which int8 has an error, and is taken to be right on the
others. That takes under half the time, and can only overstate the loss. Totals are printed as it goes.
"""

import argparse
from pathlib import Path

from rapidfuzz.distance import Levenshtein

from asrtool.runtime.host import tune_process

UTTERANCES_AT_ONCE = 25


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--ids", type=Path, help="only these utterances, in this order")
    parser.add_argument("--language")
    parser.add_argument("--bound", action="store_true")
    given = parser.parse_args()

    tune_process()
    from asrtool import Recognizer
    from asrtool.data.datadir import read_data_dir
    from asrtool.text.normalize import drop_punctuation

    def words_of(text):
        return drop_punctuation(text).lower().split()

    def count_errors(recognizer, utterances):
        found = recognizer.transcribe([each.audio for each in utterances], language=given.language)
        pairs = zip(utterances, found, strict=True)
        return [Levenshtein.distance(words_of(said.text), words_of(heard.text)) for said, heard in pairs]

    by_id = {each.id: each for each in read_data_dir(given.data)}
    chosen = [by_id[key] for key in (given.ids.read_text().split() if given.ids else by_id)]
    int8, fp32 = (Recognizer.load(given.model, "cpu", precision) for precision in ("int8", "fp32"))
    words = in_int8 = in_fp32 = 0
    for first in range(0, len(chosen), UTTERANCES_AT_ONCE):
        some = chosen[first : first + UTTERANCES_AT_ONCE]
        errors = count_errors(int8, some)
        again = [each for each, count in zip(some, errors, strict=True) if count or not given.bound]
        words += sum(len(words_of(each.text)) for each in some)
        in_int8, in_fp32 = in_int8 + sum(errors), in_fp32 + sum(count_errors(fp32, again))
        print(
            f"{first + len(some)} utterances, {words} words: {in_int8} errors in int8 and {in_fp32} in fp32, "
            f"a loss of {100 * (in_int8 - in_fp32) / words:.2f} points",
            flush=True,
        )


if __name__ == "__main__":
    main()
