"""A model directory: config.yaml, model.safetensors and the tokenizer. It needs nothing outside itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from asrtool.attention.history import Filters
from asrtool.checkpoints.migration import migrate
from asrtool.config import Config, Settings, parse_config, read_versioned, write_versioned
from asrtool.errors import UserError
from asrtool.features.spectral import FbankConfig, FeaturesConfig
from asrtool.models.model import Model, ModelConfig
from asrtool.outputs import OutputFolder
from asrtool.runtime.weights import load_weights, save_weights
from asrtool.search.decoding import DecodeConfig
from asrtool.text.tokens import PIECES_FILE, SUBWORD_FILE, Tokenizer, TokensConfig, UnitConfig, load_tokenizer

FORMAT_VERSION = 1
CONFIG, WEIGHTS = "config.yaml", "model.safetensors"
# What a model's own files may be called. Each kind of tokens has one of the last three.
MODEL_FILES = (CONFIG, WEIGHTS, PIECES_FILE, SUBWORD_FILE, "tokenizer.json")
# Optional, and read only for decoding: a model that is trained from this one takes neither.
OWN_LM, TUNED = "lm.arpa", "tuned.yaml"


class SystemConfig(Config):
    """The sections of a config that a trained model keeps."""

    features: FeaturesConfig = FbankConfig()
    tokens: TokensConfig = UnitConfig()
    model: ModelConfig
    decode: DecodeConfig = DecodeConfig()


@dataclass(frozen=True)
class System:
    config: SystemConfig
    tokenizer: Tokenizer
    model: Model
    headless: bool = False  # it has not learnt to write yet: its tokens and its head are placeholders

    @property
    def encoder_frame_seconds(self) -> float:
        return self.model.stride * self.config.features.frame_shift_ms / 1000

    def settings(self) -> Settings:
        """Every default is written out, so a later release's defaults cannot change a stored model."""
        return {
            key: value for key, value in self.config.settings().items() if key in SystemConfig.model_fields
        }

    def targets(self, text: str) -> list[int]:
        """The tokens that the model learns to write for a transcript."""
        prompt, decode = self.model.decoder.prompt if self.model.decoder else None, self.config.decode
        return [
            *(prompt.tokens(decode.language, decode.task) if prompt else ()),
            *self.tokenizer.encode(text),
        ]


def save_system(
    system: System, out: OutputFolder | Path, extras: Mapping[str, bytes | None] | None = None
) -> None:
    """`extras` are further files, by name; None removes one. Whatever else the folder holds stays."""
    out = OutputFolder(out, "train") if isinstance(out, Path) else out
    extras = extras or {}
    stale = [*out.owned(MODEL_FILES), *(name for name, contents in extras.items() if contents is None)]
    with out.staging(remove=stale, last=[WEIGHTS]) as scratch:
        write_versioned(scratch / CONFIG, FORMAT_VERSION, system.settings())
        save_weights(system.model.state_dict(), scratch / WEIGHTS)
        system.tokenizer.save(scratch)
        for name, contents in extras.items():
            if contents is not None:
                (scratch / name).write_bytes(contents)


def load_system(directory: Path, trust_code: bool = False) -> System:
    """A plain model on the CPU. If its config names code, that is imported only with `trust_code`."""
    if not (directory / WEIGHTS).is_file():
        inner = directory / "model"
        remedy = (
            f"did you mean {inner}?"
            if (inner / WEIGHTS).is_file()
            else "`asrtool train` writes EXP_DIR/model"
        )
        raise UserError(f"{directory}: not a model directory, as it has no {WEIGHTS}; {remedy}")
    settings = migrate(read_versioned(directory / CONFIG, FORMAT_VERSION))
    config = parse_config(SystemConfig, settings, str(directory / CONFIG), trust_code=trust_code)
    return assemble(
        config, load_tokenizer(config.tokens, directory), load_weights(directory / WEIGHTS), directory
    )


def assemble(config: SystemConfig, tokenizer: Tokenizer, weights: dict[str, Tensor], origin: Path) -> System:
    """A model that takes over these very tensors. Each must have its place, and each place its tensor.

    Only buffers that follow from the config, or that nothing reads, may be left out.
    """
    with _SkipInitialisation():
        model = Model(config.model, config.features.dim, tokenizer.vocabulary)
    optional = {f"{name}.reach": x.reach for name, x in model.named_modules() if isinstance(x, Filters)}
    if not model.normalizer.has_statistics:
        optional |= model.normalizer.state_dict(prefix="normalizer.")
    try:
        model.load_state_dict(optional | weights, assign=True)
    except RuntimeError as error:
        cause = str(error).splitlines()[-1].strip()[:300]
        raise UserError(f"{origin}: the weights do not fit the config and the tokens ({cause})") from None
    return System(config, tokenizer, model.eval().requires_grad_(False))


class _SkipInitialisation(TorchFunctionMode):
    """Leaves new weights untouched. The meta device would too, but its first use imports torch's compiler."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__module__", None) == "torch.nn.init":
            tensor = args[0] if args else kwargs["tensor"]
            if isinstance(tensor, nn.Parameter):  # a buffer may not be among the stored weights
                return tensor
        return func(*args, **kwargs)
