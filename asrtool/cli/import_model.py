from pathlib import Path
from typing import Annotated

import typer

from asrtool.cli.model_options import TrustCode
from asrtool.cli.overwrite import Overwrite


def import_model(
    source: Annotated[
        str,
        typer.Argument(
            help="A Hugging Face name or folder, or an ESPnet2 experiment directory or checkpoint."
        ),
    ],
    out: Annotated[Path, typer.Argument(help="The model directory to make.")],
    trust_code: TrustCode = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a pretrained model as an ordinary model directory."""
    from asrtool.checkpoints.model_dir import MODEL_FILES, OWN_LM, TUNED, save_system
    from asrtool.checkpoints.sources import files_of, load_model, locate
    from asrtool.data.digests import TRAINED_ON
    from asrtool.outputs import OutputFolder

    path, extras = locate(source), (OWN_LM, TUNED, TRAINED_ON)
    folder = OutputFolder(out, "import", overwrite, inputs=files_of(path))
    folder.check([*MODEL_FILES, *extras])
    contents = {name: (path / name).read_bytes() if (path / name).is_file() else None for name in extras}
    save_system(load_model(path, trust_code), folder, contents)
    print(out)
