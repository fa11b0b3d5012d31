from pathlib import Path
from typing import Annotated

import typer

from asrtool.cli.model_options import Device, Inputs, ModelDir, TrustCode
from asrtool.cli.options import AllowCommands, Channel, Track
from asrtool.cli.overwrite import Overwrite
from asrtool.errors import UserError, name_some


def plot(
    model: ModelDir,
    inputs: Inputs,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets ID.png and ID.npy.")] = Path("attention"),
    ids: Annotated[list[str] | None, typer.Option("--id", help="Draw this utterance. Repeatable.")] = None,
    count: Annotated[int, typer.Option(min=1, help="Without --id, draw this many, from the first.")] = 10,
    reference: Annotated[
        bool,
        typer.Option("--reference", help="Follow the data directory's text, not the model's own output."),
    ] = False,
    device: Device = "auto",
    channel: Channel = None,
    track: Track = None,
    allow_commands: AllowCommands = False,
    trust_code: TrustCode = False,
    overwrite: Overwrite = False,
) -> None:
    """Draw where each head of the decoder attends, and save the weights [heads, tokens, frames]."""
    from asrtool.data.audio import ReadOptions
    from asrtool.files import file_name
    from asrtool.inference.attention_maps import plot_utterance
    from asrtool.inference.inputs import read_inputs
    from asrtool.inference.recognizer import Recognizer
    from asrtool.outputs import OutputFolder

    recognizer = Recognizer.load(model, device, "fp32", trust_code)
    engine = recognizer.engine(ReadOptions(channel, allow_commands, track=track))
    if engine.system.model.decoder is None:
        raise UserError(f"{model}: this model has no attention decoder, so there are no maps to draw")
    utterances = {utterance.id: utterance for utterance in read_inputs(inputs, engine.reader.config, channel)}
    if missing := [key for key in ids or () if key not in utterances]:
        raise UserError(
            f"--id {name_some(missing)}: not in the input, which has {name_some(list(utterances))}"
        )
    chosen = ids or list(utterances)[:count]
    folder = OutputFolder(out, "plot", overwrite)
    folder.check(f"{file_name(key)}.{suffix}" for key in chosen for suffix in ("png", "npy"))
    with folder.staging() as scratch:
        pictures = [plot_utterance(engine, utterances[key], reference, scratch) for key in chosen]
    print(*(out / picture.name for picture in pictures), sep="\n")
