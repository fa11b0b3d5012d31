from pathlib import Path
from typing import Annotated

import typer

from asrtool.cli.model_options import (
    Beam,
    Device,
    Ensemble,
    Language,
    Lm,
    ModelDir,
    NoLm,
    Precision,
    choose_lm,
)
from asrtool.cli.options import AllowCommands, Channel, SkipBad
from asrtool.errors import UserError

Fixed = Annotated[float | None, typer.Option(help="Keep this weight at a value, and tune the others.")]


def tune(
    model: ModelDir,
    dev_dir: Annotated[Path, typer.Argument(help="Held-out data with its text. Never the test set.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="YAML", help="Also write the result here. `decode` reads MODEL/tuned.yaml."),
    ] = None,
    lm: Lm = None,
    no_lm: NoLm = False,
    ensemble: Ensemble = None,
    search: Annotated[str | None, typer.Option(help="beam or rescore.")] = None,
    beam: Beam = None,
    ctc_weight: Fixed = None,
    lm_weight: Fixed = None,
    penalty: Fixed = None,
    unit: Annotated[str, typer.Option(help="Count errors by word or char.")] = "word",
    utterances: Annotated[int, typer.Option(min=1, help="Use at most this many, evenly spread.")] = 500,
    language: Language = None,
    precision: Precision = "auto",
    device: Device = "auto",
    channel: Channel = None,
    allow_commands: AllowCommands = False,
    skip_bad: SkipBad = False,
) -> None:
    """Find the best --ctc-weight, --lm-weight and --penalty on a dev set, and print them for `decode`."""
    import yaml

    from asrtool.checkpoints.model_dir import OWN_LM, TUNED
    from asrtool.data.audio import ReadOptions
    from asrtool.data.datadir import read_data_dir
    from asrtool.features.source import match_features
    from asrtool.files import write_text
    from asrtool.inference import tuning
    from asrtool.inference.recognizer import Recognizer
    from asrtool.scoring.rules import Rules

    if unit not in ("word", "char"):
        raise UserError(f"--unit {unit}: expected word or char")
    if search == "greedy":
        raise UserError("--search greedy has no weights to tune; use beam or rescore")
    other_lm = no_lm or (lm and lm.resolve() != (model / OWN_LM).resolve())
    if out and out.resolve() == (model / TUNED).resolve() and (other_lm or ensemble):
        raise UserError(
            f"{out} is for the model alone with its own {OWN_LM}; leave out --lm, --no-lm and --ensemble, "
            "or give `decode` the printed options"
        )
    if out:
        tuning.check_output(out)
    dev = read_data_dir(dev_dir, need_text=True)
    count = min(utterances, len(dev))
    dev = [dev[index * len(dev) // count] for index in range(count)]
    recognizer = Recognizer.load(model, device, precision)
    dev = match_features(dev_dir, dev, recognizer.system.config.features, channel)
    options = {
        "search": search,
        "beam": beam,
        "ctc_weight": ctc_weight,
        "lm_weight": lm_weight,
        "penalty": penalty,
    }
    given = {name: value for name, value in options.items() if value is not None}
    # From the config's weights and not from an earlier result, so that tuning again gives the same.
    own = recognizer.system.config.decode
    start = {"search": own.search.replace("greedy", "beam")} | given
    request = recognizer.configure(
        lm=choose_lm(lm, no_lm), ensemble=ensemble, language=language, tuned=False, **start
    )
    rules = Rules("word" if unit == "word" else "char", normalize=True)
    reading = ReadOptions(channel, allow_commands, skip_bad)
    result = given | tuning.tune(recognizer, dev, request, list(given), rules, reading)
    if request.search != own.search:
        result = {"search": request.search} | result
    if out:
        write_text(out, yaml.safe_dump(result, sort_keys=False))
    print(*(f"--{name.replace('_', '-')} {value}" for name, value in result.items()))
