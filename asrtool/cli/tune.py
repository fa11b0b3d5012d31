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
    TrustCode,
    choose_lm,
)
from asrtool.cli.options import AllowCommands, Channels, SkipBad, Track
from asrtool.cli.overwrite import Overwrite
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
    prior_share: Fixed = None,
    word_bonus: Fixed = None,
    token_lm_share: Fixed = None,
    unit: Annotated[str, typer.Option(help="Count errors by word or char.")] = "word",
    utterances: Annotated[int, typer.Option(min=1, help="Use at most this many, evenly spread.")] = 500,
    language: Language = None,
    precision: Precision = "auto",
    device: Device = "auto",
    channel: Channels = None,
    track: Track = None,
    allow_commands: AllowCommands = False,
    skip_bad: SkipBad = False,
    trust_code: TrustCode = False,
    overwrite: Overwrite = False,
) -> None:
    """Find the search's best weights on a dev set, and print them as options for `decode`."""
    import yaml

    from asrtool.checkpoints.model_dir import OWN_LM, TUNED
    from asrtool.data.audio import ReadOptions
    from asrtool.inference import tuning
    from asrtool.inference.recognizer import Recognizer
    from asrtool.outputs import OutputFile

    if unit not in ("word", "char"):
        raise UserError(f"--unit {unit}: expected word or char")
    other_lm = no_lm or any(path.resolve() != (model / OWN_LM).resolve() for path in lm or ())
    if out and out.resolve() == (model / TUNED).resolve() and (other_lm or ensemble):
        raise UserError(
            f"{out} is for the model alone with its own {OWN_LM}; leave out --lm, --no-lm and --ensemble, "
            "or give `decode` the printed options"
        )
    output = OutputFile(out, "tune", overwrite, lm or ()) if out else None
    if output:
        output.check()
    result = tuning.tune(
        Recognizer.load(model, device, precision, trust_code),
        dev_dir,
        ReadOptions(channel, allow_commands, skip_bad, track),
        "word" if unit == "word" else "char",
        utterances,
        lm=choose_lm(lm, no_lm),
        ensemble=ensemble,
        language=language,
        search=search,
        beam=beam,
        ctc_weight=ctc_weight,
        lm_weight=lm_weight,
        penalty=penalty,
        prior_share=prior_share,
        word_bonus=word_bonus,
        token_lm_share=token_lm_share,
    )
    if output:
        output.write(yaml.safe_dump(result, sort_keys=False))
    print(*(f"--{name.replace('_', '-')} {value}" for name, value in result.items()))
