from pathlib import Path


def prep(kind: str, source: Path, data_root: Path) -> None:
    """Turn a corpus into data directories."""
    import importlib

    from asrtool.corpora.corpus import Source
    from asrtool.data.datadir import write_data_dir
    from asrtool.errors import raise_faults

    corpus = Source(source.absolute())
    sets = importlib.import_module(f"asrtool.corpora.{kind}").read(corpus)
    raise_faults(corpus.faults)
    for name, utterances in sets.items():
        write_data_dir(data_root / name, utterances)
        print(f"{data_root / name}: {len(utterances)} utterances")
