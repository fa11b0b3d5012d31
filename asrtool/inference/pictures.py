"""Learning curves and attention maps, as PNG files."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from asrtool.files import atomic_file

MOST_TOKEN_LABELS = 80


def _save(figure: Figure, path: Path) -> None:
    with atomic_file(path) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(scratch, format="png", dpi=90)


def draw_curves(history: Sequence[dict[str, float]], error_name: str, path: Path) -> None:
    figure = Figure((12, 3.6), layout="constrained")
    loss, error, rate = figure.subplots(1, 3)
    epochs = [record["epoch"] for record in history]
    panels = {
        "loss a token": (loss, {"train_loss": "train", "dev_loss": "dev"}),
        f"dev {error_name} (%), greedy": (error, {"dev_error": "dev"}),
        "learning rate at the epoch's end": (rate, {"lr": "rate"}),
    }
    for title, (axes, curves) in panels.items():
        for key, label in curves.items():
            colour = "C1" if label == "dev" else "C0"
            axes.plot(epochs, [record[key] for record in history], ".-", color=colour, label=label)
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
    loss.set_yscale("log")
    loss.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    loss.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    loss.yaxis.set_minor_formatter(NullFormatter())
    loss.legend()
    error.set_ylim(bottom=0)
    _save(figure, path)


def draw_attention(
    weights: np.ndarray,
    titles: Sequence[str],
    tokens: Sequence[str],
    frame_seconds: float,
    name: str,
    path: Path,
) -> None:
    """weights [heads, tokens, frames]: a panel for each head, with tokens down and seconds across."""
    columns = min(len(weights), 4)
    rows = math.ceil(len(weights) / columns)
    labelled = range(0, len(tokens), math.ceil(len(tokens) / MOST_TOKEN_LABELS))
    size = (max(3.4 * columns + 0.8, 7), rows * max(0.14 * len(labelled) + 0.5, 2) + 0.8)
    figure = Figure(size, layout="constrained")
    figure.suptitle(name, parse_math=False)
    for index, (head, title) in enumerate(zip(weights, titles, strict=True)):
        axes = figure.add_subplot(rows, columns, index + 1)
        extent = (0, head.shape[1] * frame_seconds, len(tokens) - 0.5, -0.5)
        axes.imshow(head, aspect="auto", extent=extent, interpolation="nearest", vmin=0)
        axes.set_title(f"{title} (peak {head.max():.2f})", fontsize=9)
        shown = labelled if index % columns == 0 else range(0)
        axes.set_yticks(shown, [tokens[row] for row in shown], fontsize=8, parse_math=False)
        if index >= len(weights) - columns:
            axes.set_xlabel("seconds")
    _save(figure, path)
