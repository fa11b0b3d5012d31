"""Language models, hotwords, ensembles and tuning, as users ask for them."""

import shutil
from dataclasses import replace

import pytest
import yaml

from asrtool import Recognizer, UserError
from asrtool.checkpoints.model_dir import load_system, save_system
from asrtool.data.datadir import read_data_dir
from asrtool.inference.job import DecodeJob
from asrtool.inference.writers import Output
from asrtool.search.hotword_lists import read_hotwords
from asrtool.text.tokens import UnitTokenizer
from asrtool.training.config import ExperimentConfig
from asrtool.training.finetune import load_experiment


@pytest.fixture
def model(small_run, tmp_path):
    return shutil.copytree(small_run / "model", tmp_path / "model")


@pytest.fixture
def decode(command, model, small_corpus):
    return lambda *options: command("decode", model, small_corpus.dev, "--nbest", 2, *options)


@pytest.fixture
def word(model):
    return load_system(model).tokenizer.pieces[-1]


def test_a_model_directory_carries_its_lm_and_weights(command, decode, model, small_corpus, tmp_path):
    plain, lm = decode(), tmp_path / "lm.arpa"
    command("lm", model, small_corpus.train, lm)
    printed = command("tune", model, small_corpus.dev, "--lm", lm, "--penalty", 1, "--lm-weight", 0.9)
    explicit = decode("--lm", lm, *printed.split())
    assert explicit != plain

    shutil.copy(lm, model)
    fixed = ["--penalty", 1, "--lm-weight", 0.9]
    assert command("tune", model, small_corpus.dev, "--out", model / "tuned.yaml", *fixed) == printed
    assert (decode(), decode("--no-lm")) == (explicit, plain)
    recognizer = Recognizer.load(model)
    assert recognizer.engine(lm=lm).options.penalty == 0
    assert recognizer.engine(lm=model / "../model/lm.arpa").options.penalty == 1
    assert not recognizer.engine(search="greedy").fusion.has_lm
    assert load_experiment(ExperimentConfig, None, [], str(model))[0].decode.penalty == 0


def test_training_again_and_importing_keep_what_was_added(command, small_run, small_corpus, tmp_path):
    model = shutil.copytree(small_run, tmp_path / "run") / "model"
    (model / "notes").mkdir()
    for name in ("lm.arpa", "tuned.yaml", "notes/a.txt"):
        (model / name).write_text(name)
    weights = (model / "model.safetensors").read_bytes()
    small_corpus.fit(model.parent, "train.epochs=3")
    assert (model / "notes/a.txt").exists() and (model / "model.safetensors").read_bytes() != weights
    command("import", model, tmp_path / "copy")
    assert all((tmp_path / "copy" / name).read_text() == name for name in ("lm.arpa", "tuned.yaml"))


def test_tuning_writes_over_only_its_own_result(command, model, small_corpus):
    arguments = ["tune", model, small_corpus.dev, "--penalty", 0, "--ctc-weight", 1, "--out"]
    assert command(*arguments, model / "tuned.yaml") == command(*arguments, model / "tuned.yaml")
    for out in (model / "config.yaml", model / "tokens.txt", model / "model.safetensors", model):
        with pytest.raises(UserError, match=r"would be lost|a folder"):
            command(*arguments, out)


def test_hotwords_from_a_file_as_windows_saves_it(decode, word, tmp_path, caplog):
    (tmp_path / "hot").write_bytes(f"\ufeff{word.swapcase()} \r\n\r\nzzz\r\n".encode())
    boosted = decode("--hotwords", tmp_path / "hot", "--hotword-boost", 20)
    assert boosted.count(word) > decode().count(word)
    assert "cannot spell 'zzz'" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "1. Apollo 11\n2) 1,000 Islands",
        "Apollo 11 :2.0\n1,000 Islands,3",
        "Apollo 11\t2\n‘1,000 Islands’",
        "'Apol\u00adlo 11', 1,000 Is\u200blands",
    ],
)
def test_what_a_list_holds_beside_its_hotwords_is_left_out(text, tmp_path):
    (tmp_path / "hot").write_text(text, "utf-8")
    assert read_hotwords(tmp_path / "hot") == ["Apollo 11", "1,000 Islands"]


def test_fusion_turns_a_greedy_default_into_beam_search(model, word):
    system = load_system(model)
    decode = system.config.decode.model_copy(update={"search": "greedy"})
    recognizer = Recognizer(replace(system, config=system.config.model_copy(update={"decode": decode})))
    assert [recognizer.engine(hotwords=phrases).options.search for phrases in ([], [word])] == [
        "greedy",
        "beam",
    ]


def test_a_model_with_itself_is_that_model(model, small_corpus):
    recognizer, results = Recognizer.load(model), []
    for options in ({}, {"ensemble": [model, model]}):
        found = recognizer.engine(**options).transcribe_batch(read_data_dir(small_corpus.dev))
        results.append([transcript.nbest[0] for transcript in found])
    assert results[0] == [(text, pytest.approx(score, abs=1e-4)) for text, score in results[1]]


def test_an_ensemble_needs_the_same_tokens_and_features(model, tmp_path):
    system, recognizer = load_system(model), Recognizer.load(model)
    tokenizer = UnitTokenizer(system.config.tokens, [*system.tokenizer.pieces[:-1], "other"])
    save_system(replace(system, tokenizer=tokenizer), tmp_path / "tokens")
    features = system.config.features.model_copy(update={"frame_shift_ms": 20})
    save_system(
        replace(system, config=system.config.model_copy(update={"features": features})), tmp_path / "features"
    )
    for name, cause in {"tokens": "its tokens are not", "features": "features.frame_shift_ms = 20"}.items():
        with pytest.raises(UserError, match=cause):
            recognizer.engine(ensemble=tmp_path / name)


def test_the_contents_of_each_file_belong_to_a_job(command, model, small_corpus, word, tmp_path):
    recognizer, member = Recognizer.load(model), shutil.copytree(model, tmp_path / "member")
    lm, hot = tmp_path / "lm.arpa", tmp_path / "hot"

    def identity():
        engine = recognizer.engine(lm=lm, hotwords=hot, ensemble=member)
        job = DecodeJob(model, "fp32", engine, read_data_dir(small_corpus.dev), Output("text", None), None)
        return str(job.identity())

    hot.write_text(word)
    command("lm", model, small_corpus.train, lm)
    seen, old_lm = [identity(), identity()], recognizer.engine(lm=lm).fusion.token_lm
    command("lm", model, small_corpus.dev, lm)
    seen.append(identity())
    assert recognizer.engine(lm=lm).fusion.token_lm is not old_lm
    hot.write_text(f"{word} {word}")
    seen.append(identity())
    settings = yaml.safe_load((member / "config.yaml").read_text())
    (member / "config.yaml").write_text(yaml.safe_dump(settings | {"decode": {}}))
    assert seen[0] == seen[1] and len({*seen, identity()}) == 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"hotwords": ["zzz"]}, "cannot spell 'zzz'"),
        ({"hotwords": ["a"], "search": "greedy"}, "need a beam"),
        ({"lm_weight": 0.5}, "no language model"),
        ({"hotword_boost": 2}, "no hotwords"),
        ({"hotwords": "a phrase"}, "as a list"),
    ],
)
def test_mistakes_end_in_a_message(model, options, cause):
    with pytest.raises(UserError, match=cause):
        Recognizer.load(model).engine(**options)
