"""`asrtool score`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from asrtool.errors import UserError, name_some


def score(
    ref: Path,
    hyps: list[Path],
    unit: Literal["word", "char"] = "word",
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    """Score hypotheses against a reference."""
    import json

    from asrtool.data.tables import read_table
    from asrtool.scoring.counts import count_errors

    references = read_table(ref / "text" if ref.is_dir() else ref)
    for hyp in hyps:
        hypotheses = read_table(hyp / "text" if hyp.is_dir() else hyp)
        if missing := [key for key in references if key not in hypotheses]:
            raise UserError(f"{hyp}: no hypothesis for {name_some(missing)}; decode them")
        counts = count_errors(list(references.values()), [hypotheses[key] for key in references], unit)
        line = "%{label} {rate:.2f} [ {errors} / {total}, {ins} ins, {del} del, {sub} sub ]"
        label = "WER" if unit == "word" else "CER"
        print(json.dumps({"unit": unit, **counts}) if as_json else line.format(label=label, **counts))
