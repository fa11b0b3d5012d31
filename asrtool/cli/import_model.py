from pathlib import Path
from typing import Annotated

import typer

from asrtool.errors import UserError


def import_model(
    source: Annotated[
        str,
        typer.Argument(
            help="A Hugging Face name or folder, or an ESPnet2 experiment directory or checkpoint."
        ),
    ],
    out: Annotated[Path, typer.Argument(help="The model directory to make.")],
) -> None:
    """Write a Parakeet, Whisper or ESPnet2 model as an ordinary model directory."""
    from asrtool.checkpoints.model_dir import OWN_LM, TUNED, save_system
    from asrtool.checkpoints.sources import load_model, locate

    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise UserError(f"{out}: this exists, and is never written over; name a new folder")
    path = locate(source)
    save_system(load_model(path), out, [path / OWN_LM, path / TUNED])
    print(out)
