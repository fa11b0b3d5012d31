import random
from typing import Literal

import pytest

from asrtool.config import Config, differences, load_config
from asrtool.errors import UserError


class Adam(Config):
    kind: Literal["adam"] = "adam"
    lr: float = 1.0
    betas: tuple[float, float] = (0.9, 0.99)


class Sgd(Config):
    kind: Literal["sgd"] = "sgd"
    lr: float = 1.0


class Experiment(Config):
    name: str = ""
    epochs: int = 1
    optimizer: Adam | Sgd = Adam()


CLEAN = "name: café\nepochs: 3  # few\noptimizer:\n  kind: adam\n  lr: 1e-3\n  betas: [0.8, 0.9]\n"


@pytest.fixture
def load(tmp_path):
    def load(contents, *overrides):
        (tmp_path / "a.yaml").write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return load_config(Experiment, tmp_path / "a.yaml", overrides)

    return load


@pytest.mark.parametrize("text", [CLEAN, "\ufeff" + CLEAN.replace("\n", "\r\n"), f"---\n{CLEAN.strip()}"])
def test_a_file_as_editors_save_it(load, text):
    assert load(text) == Experiment(name="café", epochs=3, optimizer=Adam(lr=0.001, betas=(0.8, 0.9)))


def test_changing_the_kind_drops_only_the_old_kinds_keys(load):
    changed = load(CLEAN, "optimizer.kind=sgd", "epochs=5")
    assert (changed.optimizer, changed.epochs) == (Sgd(lr=0.001), 5)
    expected = {"epochs": (3, 5), "optimizer.kind": ("adam", "sgd")}
    assert differences(load(CLEAN).settings(), changed.settings()) == expected


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("optimizer: {rl: 1}", "unknown key optimizer.rl; did you mean 'lr'"),
        ("optimizer: {kind: adma}", "did you mean 'adam'"),
        ("optimizer: {kind: [adam]}", "unknown optimizer.kind"),
        ("optimizer: adam", "is a section"),
        ("optimizer: {lr: .nan}", "optimizer.lr"),
        ("epochs: 1\nepochs: 2", ":2: .*set twice"),
        ("optimizer:\n\tlr: 1", ":2: not valid YAML"),
        ("", "empty"),
        ("- a", "key: value"),
        ("1: 2", "unknown key 1"),
        ("? [a]\n: 2", "not valid YAML"),
        ("name: café".encode("latin-1"), "UTF-8"),
        ("name: !!python/name:os.getcwd", "not valid YAML"),
        ("name: !!bool maybe", "not valid YAML"),
        ("name: !!timestamp x", "not valid YAML"),
        ("name: !!map [a]", "not valid YAML"),
        ("name: 2024-13-45", "not valid YAML"),
        ("name: &a [*a]", "name"),
        pytest.param("[" * 2000, "not valid YAML", id="deep"),
    ],
)
def test_mistakes_name_the_file_and_the_cause(load, contents, message):
    with pytest.raises(UserError, match=rf"a\.yaml.*{message}"):
        load(contents)


def test_aliases_that_multiply_give_a_short_message(load):
    levels = [f"&a{n} [{', '.join([f'*a{n - 1}' if n else 'x'] * 9)}]" for n in range(7)]
    with pytest.raises(UserError) as error:
        load(f"name: [{', '.join(levels)}]")
    assert len(str(error.value)) < 1000


def test_cut_and_corrupted_files_give_a_config_or_a_message(load):
    data, noise = CLEAN.encode(), random.Random(0)
    damaged = [data[:size] for size in range(len(data))]
    for _ in range(500):
        place = noise.randrange(len(data))
        damaged.append(
            data[:place] + bytes([noise.choice(b"\0\xff\t\n &*!|>%@[]{}:,?-'\"")]) + data[place + 1 :]
        )
    for contents in damaged:
        try:
            assert isinstance(load(contents), Experiment)
        except UserError as error:
            assert "a.yaml" in str(error)
