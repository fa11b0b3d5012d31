import logging
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

import typer

from asrtool.cli.model_options import ModelDir, TrustCode
from asrtool.cli.overwrite import Overwrite
from asrtool.errors import UserError

EXTRA = ("onnx", "onnx_ir", "onnxruntime", "onnxscript")


def export(
    model: ModelDir,
    out: Annotated[Path, typer.Argument(help="The folder to write.")],
    to: Annotated[
        Literal["onnx", "transformers"],
        typer.Option(
            help="onnx, for CTC or a transducer; transformers, for Whisper, Parakeet, Granite or wav2vec2."
        ),
    ],
    precision: Annotated[
        Literal["fp32", "int8"], typer.Option(help="int8 makes an ONNX encoder smaller, and faster on a CPU.")
    ] = "fp32",
    trust_code: TrustCode = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a model for other programs, and check that it computes the same there."""
    if to == "onnx" and not all(map(find_spec, EXTRA)):
        raise UserError("--to onnx needs more packages; install them with pip install 'asrtool[onnx]'")
    if to != "onnx" and precision != "fp32":
        raise UserError(f"--precision {precision} is for --to onnx; leave it out")
    from asrtool.export import job

    # The exporter remarks on its own workings, and on packages that nothing here needs.
    for name in ("torch.onnx", "torch.export", *EXTRA):
        logging.getLogger(name).setLevel(logging.ERROR)
    job.export(model, out, to, precision, trust_code, overwrite)
    print(out)
