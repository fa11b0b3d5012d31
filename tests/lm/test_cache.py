import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from asrtool.lm import cache, load_lm
from asrtool.lm.arpa import read_arpa
from asrtool.lm.build import NgramConfig, write_ngrams
from tests.lm.arpas import CPU, fused_scores


@pytest.fixture
def reads(monkeypatch, tmp_path):
    """The times that an ARPA file is parsed, when even small ones are cached."""
    found = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "LEAST_BYTES", 1)
    monkeypatch.setattr(cache, "read_arpa", lambda path: found.append(path) or read_arpa(path))
    return found


@pytest.fixture
def scores(sentences, tokenizers, tmp_path):
    tokenizer, path = tokenizers["char"], tmp_path / "lm.arpa"
    write_ngrams(sentences[:50], tokenizer, NgramConfig(order=3), path)
    return lambda path=path: fused_scores(load_lm(path, tokenizer, CPU), tokenizer, sentences[45:55])


def test_a_file_is_parsed_once_and_scores_the_same(scores, request, tmp_path):
    plain, reads = scores(), request.getfixturevalue("reads")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: scores(), range(4))) == [plain] * 4
    assert scores() == plain
    assert len(reads) == 1
    assert (tmp_path / "cache/asrtool/lm").stat().st_mode & 0o077 == 0


def test_a_change_that_keeps_the_size_and_date_is_seen(scores, reads, tmp_path):
    before, path = scores(), tmp_path / "lm.arpa"
    status = path.stat()
    path.write_text(path.read_text().replace("\n-0.", "\n-1."))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert scores() < before


@pytest.mark.parametrize("share", [0, 0.5])
def test_tables_that_are_cut_short_are_made_again(scores, reads, tmp_path, share):
    before = scores()
    for file in tmp_path.glob("cache/**/*.pt"):
        os.truncate(file, int(share * file.stat().st_size))
    assert scores() == scores() == before
    assert len(reads) == 2


def test_a_cache_that_cannot_be_written_costs_only_time(scores, request, tmp_path, caplog):
    plain = scores()
    request.getfixturevalue("reads")
    (tmp_path / "cache").touch()
    assert scores() == plain
    assert "XDG_CACHE_HOME" in caplog.text


def test_the_tables_of_a_file_that_is_gone_are_removed(scores, reads, tmp_path):
    scores()
    scores((tmp_path / "lm.arpa").rename(tmp_path / "moved.arpa"))
    assert len(list(tmp_path.glob("cache/asrtool/lm/*"))) == 1
