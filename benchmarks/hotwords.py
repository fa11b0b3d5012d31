"""hotwords.py MODEL DATA [BOOST...]: word errors with and without hotwords, on real speech.

DATA is the folder of ASRTOOL_TEST_DATA. A set's own list is Le et al.'s for test-other. For the others it is
their words that LibriSpeech test-clean lacks, and 100 unspoken words. Unspoken words are drawn from those
that test-clean has once. The audio is encoded only once.
"""

import csv
import random
import re
import sys
from collections import Counter
from pathlib import Path

import torch

from asrtool import Recognizer
from asrtool.data.datadir import Utterance
from asrtool.data.tables import read_table
from asrtool.inference.tuning import EncodedSet
from asrtool.scoring.rules import Rules
from asrtool.scoring.scores import count_errors


def words_of(text: str) -> list[str]:
    return re.findall("[a-z']+", text.lower().replace("’", "'"))


def librispeech(folder: Path) -> dict[Path, str]:
    tables = sorted(folder.rglob("*.trans.txt"))
    return {
        table.with_name(f"{key}.flac"): text for table in tables for key, text in read_table(table).items()
    }


def common_voice(folder: Path) -> dict[Path, str]:
    with (folder / "validated.tsv").open(encoding="utf-8") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        return {folder / "clips" / row["path"]: row["sentence"] for row in rows}


@torch.inference_mode()
def measure(
    recognizer: Recognizer, texts: dict[Path, str], lists: dict[str, list[str]], boosts: list[float]
) -> None:
    utterances = [Utterance(path.stem, path.stem, audio=str(path), text=text) for path, text in texts.items()]
    encoded = EncodedSet.of(recognizer.engine(), utterances)

    def errors(**options: object) -> int:
        heard = encoded.transcribe(recognizer.engine(**options))
        pair = ([" ".join(words_of(text)) for text in side] for side in (encoded.references.values(), heard))
        return count_errors(*pair, Rules()).errors

    print(f"  default search {errors()}, beam {errors(search='beam')}")
    for boost in boosts:
        cells = (f"{name} {errors(hotwords=phrases, hotword_boost=boost)}" for name, phrases in lists.items())
        print(f"  boost {boost:g}: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    recognizer, data = Recognizer.load(sys.argv[1]), Path(sys.argv[2])
    boosts = [float(boost) for boost in sys.argv[3:]] or [recognizer.engine().options.hotword_boost]
    counts = Counter(words_of(" ".join(read_table(data / "hypotheses/test-clean.ref").values())))
    sets = {
        "test-other": librispeech(data / "LibriSpeech/test-other"),
        "Common Voice": common_voice(data / "commonvoice/en"),
        "train-clean-5": librispeech(data / "LibriSpeech/train-clean-5"),
    }
    for name, texts in sets.items():
        spoken = words_of(" ".join(texts.values()))
        unspoken = sorted({word for word, count in counts.items() if count == 1} - set(spoken))
        random.Random(0).shuffle(unspoken)
        own = sorted(set(spoken) - set(counts)) + unspoken[:100]
        if name == "test-other":
            own = (data / "hypotheses/test-other-50.hotwords").read_text().split()
        print(f"{name}: {len(spoken)} words, {len(own)} in its own list")
        lists = {"own list": own, "100 unspoken": unspoken[100:200], "3000 unspoken": unspoken[200:3200]}
        measure(recognizer, texts, lists, boosts)
