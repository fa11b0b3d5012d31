import sys
from pathlib import Path
from typing import Annotated

import typer

from asrtool.cli.model_options import Device, ModelDir, Overrides
from asrtool.errors import UserError

SAMPLE_SENTENCES = 2000  # of the training text, for its perplexity


def lm(
    model: ModelDir,
    texts: Annotated[
        list[Path],
        typer.Argument(
            metavar="TEXT...", help="Text with a sentence a line (also .gz), or data directories."
        ),
    ],
    out: Annotated[
        Path, typer.Argument(help="An ARPA file, gzipped if it ends in .gz; with --config, a directory.")
    ],
    order: Annotated[
        int | None,
        typer.Option(
            min=1, max=20, help="The n-gram's length: by default from 3 for words to 6 for letters."
        ),
    ] = None,
    words: Annotated[
        bool, typer.Option("--words", help="An n-gram over words, to rescore with, not over tokens.")
    ] = False,
    config: Annotated[
        Path | None, typer.Option(metavar="YAML", help="Train this Transformer or LSTM, not an n-gram.")
    ] = None,
    overrides: Overrides = None,
    dev: Annotated[
        Path | None, typer.Option(metavar="TEXT", help="Held-out text to report the perplexity of.")
    ] = None,
    evaluate: Annotated[
        bool, typer.Option("--evaluate", help="Train nothing: report the existing OUT's perplexity on TEXT.")
    ] = False,
    device: Device = "auto",
    nj: Annotated[int, typer.Option(min=1, help="With --config: train in this many processes.")] = 1,
) -> None:
    """Train a language model for a model's tokens, and report its perplexity."""
    if evaluate and (order or words or config or dev):
        raise UserError("--evaluate trains nothing; leave out --order, --words, --config and --dev")
    if config and (order or words):
        raise UserError("--order and --words are for an n-gram; leave them out, or leave out --config")
    if not config and (overrides or nj > 1):
        raise UserError("--set and --nj are for a neural language model; add --config, or leave them out")

    from asrtool.checkpoints.sources import load_model
    from asrtool.config import load_config
    from asrtool.data.parallel import cores
    from asrtool.lm.build import check_output, write_ngrams
    from asrtool.lm.perplexity import perplexity
    from asrtool.lm.text import read_sentences
    from asrtool.training.language_model import LmExperimentConfig, hold_out, train_lm
    from asrtool.training.ranks import joined, run_processes, under_torchrun

    settings = config and load_config(LmExperimentConfig, config, overrides or ())
    if not (settings or evaluate):
        check_output(out)
    if nj > 1 and not under_torchrun():
        run_processes(nj, max(1, cores() // nj), device, sys.argv[1:])
        return
    with joined(device) as (ranks, place):
        tokenizer = load_model(model).tokenizer
        sentences = read_sentences(texts, tokenizer, held_out=evaluate)
        name, scored = str(dev), read_sentences([dev], tokenizer, held_out=True) if dev else []
        if evaluate:
            name, scored = ", ".join(map(str, texts)), sentences
        elif settings:
            if not dev:
                name, (sentences, scored) = "held-out sentences", hold_out(sentences)
            train_lm(settings, tokenizer, sentences, scored, out, place, ranks)
        else:
            write_ngrams(sentences, None if words else tokenizer, order, out)
            if not dev:
                name, scored = "training text", sentences[:: len(sentences) // SAMPLE_SENTENCES + 1]
    if ranks.leads:
        print(f"perplexity on {name}: {perplexity(out, scored, tokenizer, place)}")
