"""Folders as they are published."""

import pytest
import yaml
from torch.testing import assert_close

from asrtool import UserError
from asrtool.checkpoints.sources import files_of, load_model


def test_espnets_published_folder_loads_the_files_that_it_names(checkpoint, tmp_path):
    published = tmp_path / "published"
    (published / "exp").mkdir(parents=True)
    experiment = checkpoint("espnet_gru").rename(published / "exp/asr")
    expected = load_model(experiment).model.state_dict()
    (experiment / "valid.acc.ave.pth").rename(experiment / "54epoch.pth")
    (experiment / "valid.acc.best.pth").write_bytes(b"")
    meta = {
        "files": {"asr_model_file": "exp/asr/54epoch.pth", "lm_file": "exp/lm/20epoch.pth"},
        "yaml_files": {"asr_train_config": "exp/asr/config.yaml"},
    }
    (published / "meta.yaml").write_text(yaml.safe_dump(meta))
    assert_close(load_model(published).model.state_dict(), expected)
    assert files_of(published) == [experiment / "54epoch.pth", experiment / "config.yaml"]

    (published / "meta.yaml").write_text("files: {model_file: exp/tts/1epoch.pth}")
    with pytest.raises(UserError, match="no asr_model_file"):
        load_model(published)


@pytest.mark.parametrize(
    ("name", "cause"), [("parakeet.nemo", "NeMo's format"), ("pytorch_model.bin", "weights alone")]
)
def test_a_format_that_cannot_be_read_is_named(name, cause, tmp_path):
    (tmp_path / name).write_bytes(b"weights")
    for model in (tmp_path, tmp_path / name):
        with pytest.raises(UserError, match=cause):
            load_model(model)


def test_faster_whispers_folder_is_named(tmp_path):
    (tmp_path / "config.json").write_text('{"alignment_heads": []}')
    (tmp_path / "model.bin").write_bytes(b"weights")
    with pytest.raises(UserError, match="CTranslate2"):
        load_model(tmp_path)
