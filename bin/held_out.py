"""held_out.py MODEL_DIR DATA_DIR...: fail if the model was trained on an utterance of one of these sets."""

import sys
from pathlib import Path

from asrtool.data.datadir import read_data_dir
from asrtool.data.digests import trained_on
from asrtool.errors import UserError, name_some


def check_held_out(model: Path, data: Path) -> None:
    utterances = read_data_dir(data)
    if heard := trained_on(model, utterances):
        raise UserError(
            f"{model} was trained on {len(heard)} of the {len(utterances)} utterances of {data} "
            f"({name_some(heard)}), so its score there would mean nothing; if the sets have changed since, "
            "train anew with --stage 2 --tag NAME, and otherwise take that audio out of one set"
        )


if __name__ == "__main__":
    model, *sets = map(Path, sys.argv[1:])
    try:
        for data in sets:
            check_held_out(model, data)
    except UserError as error:
        sys.exit(f"error: {error}")
