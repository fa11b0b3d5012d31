"""`asrtool export`: load a model, write it aside, check what was written, and only then move it in."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from asrtool.checkpoints.model_dir import OWN_LM, System
from asrtool.checkpoints.sources import files_of, load_model, locate
from asrtool.errors import UserError
from asrtool.export import check
from asrtool.outputs import OutputFolder

log = logging.getLogger(__name__)

# An export has one head: the first of these that the model has.
HEADS = {"transducer": "the transducer", "ctc": "the CTC head", "decoder": "the attention decoder"}
INDEX = "config.json"  # the file that readers of either format start from


def export(model: Path, out: Path, to: str, precision: str, trust_code: bool, overwrite: bool) -> None:
    """`to` is onnx or transformers, and `precision` is fp32 or int8."""
    target = import_module(f"asrtool.export.to_{to}")  # only the first needs the extra
    path = locate(model)
    if out.resolve() == path.resolve():
        raise UserError(f"{out}: this is the model itself, which is never changed; choose another output")
    folder = OutputFolder(out, "export", overwrite, inputs=files_of(path))
    folder.check(target.FILES)

    system = load_model(path, trust_code)
    left_behind = list(_left_behind(system, path))
    system = _with_one_head(system)
    with _new_files(folder, target.FILES) as scratch:
        try:
            target.refuse_unsuited(system)
            clips = check.make_clips(system)
            expected = check.score_clips(system, clips)
            target.write(system, scratch, precision)
            error = check.compare(expected, target.score_clips(system, scratch, clips), precision)
        except UserError as fault:
            raise UserError(f"{model} was not exported: {fault}") from None
    log.info(f"checked: the export's scores differ from the source's by {error:.3%} of their spread")
    if left_behind:
        log.warning(f"left behind: {'; '.join(left_behind)}")
    log.info(target.usage(system, out))


def _heads(system: System) -> list[str]:
    return [name for name in HEADS if getattr(system.model, name)]


def _left_behind(system: System, path: Path) -> Iterator[str]:
    """What `asrtool decode` would use, and the export lacks."""
    kept, *others = _heads(system)
    yield from (HEADS[name] for name in others)
    if (path / OWN_LM).is_file():
        yield f"the language model, {OWN_LM}"
    if system.config.decode.prompt:
        yield "the text of decode.prompt"
    if kept != "decoder" and system.config.decode.search != "greedy":
        yield "the beam search, so expect the text of `asrtool decode --search greedy`"


def _with_one_head(system: System) -> System:
    """In fp32. The model itself is changed."""
    others = _heads(system)[1:]
    for name in (*others, "speller"):
        setattr(system.model, name, None)
    system.model.float()
    config = system.config.model.model_copy(update=dict.fromkeys(others))
    return replace(system, config=system.config.model_copy(update={"model": config}))


@contextmanager
def _new_files(folder: OutputFolder, names: Collection[str]) -> Iterator[Path]:
    """No file of an earlier export stays, to be loaded with the new ones. A failure leaves no new folder."""
    is_new = not folder.path.exists()
    earlier = folder.owned([file.name for file in folder.path.glob("*")])
    try:
        with folder.staging(remove=[*names, *earlier], last=[INDEX]) as scratch:
            yield scratch
    except BaseException:
        if is_new:
            with suppress(OSError):
                folder.path.rmdir()
        raise
