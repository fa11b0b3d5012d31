import sys
from pathlib import Path
from typing import Annotated

import typer

from asrtool.cli.model_options import Device, ModelDir, Overrides, TrustCode
from asrtool.cli.overwrite import Overwrite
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
    words: Annotated[bool, typer.Option("--words", help="An n-gram over words, not over tokens.")] = False,
    min_counts: Annotated[
        str | None,
        typer.Option(metavar="N,N,...", help="Drop rarer n-grams: a count for each length, such as 1,1,2."),
    ] = None,
    prune: Annotated[
        float | None,
        typer.Option(help="Drop n-grams that lower the perplexity by less than this share, such as 1e-7."),
    ] = None,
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
    overwrite: Overwrite = False,
    trust_code: TrustCode = False,
) -> None:
    """Train a language model over words or a model's tokens, and report its perplexity."""
    options = {
        "order": order,
        "words": words,
        "min_counts": min_counts and min_counts.split(","),
        "prune": prune,
    }
    for_ngrams = {name: value for name, value in options.items() if value}
    named = [f"--{name.replace('_', '-')}" for name in for_ngrams]
    if evaluate and (named or config or dev):
        raise UserError(f"--evaluate trains nothing; leave out {', '.join(named) or '--config and --dev'}")
    if config and named:
        raise UserError(f"{', '.join(named)}: only an n-gram takes that; leave it out, or leave out --config")
    if not config and (overrides or nj > 1):
        raise UserError("--set and --nj are for a neural language model; add --config, or leave them out")

    from asrtool.checkpoints.sources import load_model
    from asrtool.config import load_config, parse_config
    from asrtool.data.parallel import cores
    from asrtool.lm.build import NgramConfig, write_ngrams
    from asrtool.lm.neural import load_neural
    from asrtool.lm.perplexity import perplexity
    from asrtool.lm.text import read_sentences
    from asrtool.lm.units import load_ngrams
    from asrtool.lm.words import WordLm
    from asrtool.outputs import OutputFile
    from asrtool.training.language_model import LmExperimentConfig, hold_out, train_lm
    from asrtool.training.ranks import joined, run_processes, under_torchrun

    neural = config and load_config(LmExperimentConfig, config, overrides or ())
    ngram = parse_config(NgramConfig, for_ngrams, "options")
    arpa = OutputFile(out, "lm", overwrite, inputs=[*texts, *filter(None, [dev])])
    if not (neural or evaluate):
        arpa.check()
    if nj > 1 and not under_torchrun():
        run_processes(nj, max(1, cores() // nj), device, sys.argv[1:])
        return
    with joined(device) as (ranks, place):
        tokenizer = load_model(model, trust_code).tokenizer
        name, scored = str(dev), read_sentences([dev], tokenizer, held_out=True, words=words) if dev else []
        if evaluate:
            made = load_neural(out, tokenizer, place) if out.is_dir() else load_ngrams(out, tokenizer)
            name = ", ".join(map(str, texts))
            scored = read_sentences(texts, tokenizer, held_out=True, words=isinstance(made, WordLm))
        elif neural:
            sentences = read_sentences(texts, tokenizer)
            if not dev:
                name, (sentences, scored) = "held-out sentences", hold_out(sentences)
            train_lm(neural, tokenizer, sentences, scored, out, place, ranks, overwrite)
            made = load_neural(out, tokenizer, place)
        else:
            sentences = read_sentences(texts, tokenizer, words=words)
            if not dev:
                name, scored = "training text", sentences[:: len(sentences) // SAMPLE_SENTENCES + 1]
            with arpa.staging() as scratch:
                made = write_ngrams(sentences, tokenizer, ngram, scratch)
    if ranks.leads:
        print(f"perplexity on {name}: {perplexity(made, scored, tokenizer)}")
