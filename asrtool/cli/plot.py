from pathlib import Path
from typing import Annotated

import typer

from asrtool.cli.model_options import Device, Inputs, ModelDir
from asrtool.cli.options import AllowCommands, Channel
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
    allow_commands: AllowCommands = False,
) -> None:
    """Draw where each head of the decoder attends, and save the weights [heads, tokens, frames]."""
    from asrtool.data.audio import ReadOptions
    from asrtool.features.source import FeatureSource
    from asrtool.inference.attention_maps import save_attention
    from asrtool.inference.recognizer import Recognizer

    recognizer = Recognizer.load(model, device, "fp32")
    system, config, options = recognizer.system, recognizer.configure(), ReadOptions(channel, allow_commands)
    if system.model.decoder is None:
        raise UserError(f"{model}: this model has no attention decoder, so there are no maps to draw")
    utterances = {utterance.id: utterance for utterance in recognizer.read_inputs(inputs, channel)}
    if missing := [key for key in ids or () if key not in utterances]:
        raise UserError(
            f"--id {name_some(missing)}: not in the input, which has {name_some(list(utterances))}"
        )
    chosen = [utterances[key] for key in ids or list(utterances)[:count]]
    planned = (utterance for batch in recognizer.plan(chosen, config, options) for utterance in batch)
    most = recognizer.limits(config).whole * recognizer.frame_seconds
    if long := [utterance.id for utterance in planned if (utterance.duration or 0) > most]:
        raise UserError(
            f"{name_some(long)}: longer than {most:g} s, the most that this model decodes in one piece; "
            "cut it with a `segments` file"
        )
    for utterance in chosen:
        features = FeatureSource(system.config.features, options).read(utterance)
        text = utterance.text if reference else recognizer.transcribe_features([features], config)[0].text
        if text is None:
            raise UserError(f"{utterance.id}: --reference needs a data directory with a text file")
        print(save_attention(system, utterance.id, features, system.targets(text), out))
