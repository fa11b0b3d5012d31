"""A command replaces or removes a file only if it wrote that file and nobody has changed it since."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from asrtool.errors import UserError
from asrtool.files import file_name
from asrtool.outputs import OutputFile, OutputFolder


def visible(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if not path.name.startswith(".")}


@pytest.fixture
def out(tmp_path):
    folder = OutputFolder(tmp_path / "out", "decode")
    folder.write({"text": "old", "nbest": "old"})
    return folder


def test_its_own_files_are_replaced_or_removed_and_all_others_stay(out):
    (out.path / "notes").write_text("mine")
    out.write({"text": "new", "nbest": None})
    assert visible(out.path) == {"text": "new", "notes": "mine"}


@pytest.mark.parametrize("text", ["new", None])
@pytest.mark.parametrize("name", ["text", "hand-made"])
def test_an_edited_or_foreign_file_needs_overwrite(out, name, text):
    before = (out.path / "text").stat()
    (out.path / name).write_text("odd")
    os.utime(out.path / name, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(UserError, match=f"{name} would be lost.*--overwrite"):
        out.write({"nbest": "new", name: text})
    assert visible(out.path) == {"text": "old", "nbest": "old", name: "odd"}
    OutputFolder(out.path, "decode", overwrite=True).write({name: text})
    assert visible(out.path).get(name) == text


def test_another_commands_file_a_link_and_an_input_are_refused(out):
    with pytest.raises(UserError, match="`asrtool align` did not write it"):
        OutputFolder(out.path, "align").check(["text"])
    with pytest.raises(UserError, match="this is an input"):
        OutputFile(out.path / "text", "decode", True, [out.path / "../out/text"]).check()
    (out.path / "nbest").unlink()
    (out.path / "nbest").symlink_to("text")
    with pytest.raises(UserError, match="nbest would be lost"):
        out.check(["nbest"])


def test_a_copied_folder_keeps_its_owner(out, tmp_path):
    with out.staging() as scratch:
        (scratch / "large.ark").write_bytes(os.urandom(5 << 20))
    copy = OutputFolder(shutil.copytree(out.path, tmp_path / "copy", copy_function=shutil.copy), "decode")
    assert copy.owned(["text", "large.ark"]) == ["text", "large.ark"]
    (copy.path / "large.ark").write_bytes(os.urandom(5 << 20))
    assert copy.owned(["large.ark"]) == []


@pytest.mark.parametrize("moves", [0, 1])
def test_a_run_killed_while_its_files_move_leaves_no_mixture_and_can_run_again(out, monkeypatch, moves):
    replace, allowed = Path.replace, iter(range(moves))

    def dying(source, target):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", dying)
        out.write({"text": "new", "nbest": "new"}, last=["text"])
    assert "text" not in visible(out.path)
    out.write({"text": "newer", "nbest": "newer"})
    assert visible(out.path) == {"text": "newer", "nbest": "newer"}


def test_runs_at_once_leave_one_whole_result(out):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: out.write(dict.fromkeys(["text", "nbest"], str(n))), range(24)))
    assert len(set(visible(out.path).values())) == 1
    assert not list(out.path.glob(".*.partial"))


def test_a_dead_runs_scratch_is_cleared_and_a_live_one_is_not(out):
    (dead := out.path / ".asrtool-0.partial").mkdir()
    (dead / "text").write_text("half")
    with out.staging() as live:
        (live / "text").write_text("slow")
        out.write({"text": "quick"})
    assert not dead.exists() and visible(out.path)["text"] == "slow"


@pytest.mark.parametrize("key", [os.fsdecode(b"caf\xe9"), "가" * 81, "a/" * 200, "line\nbreak"])
def test_any_id_can_name_a_file(out, key):
    for text in ("first", "second"):
        out.write({f"{file_name(key + end)}.srt": text for end in "12"})
    assert list(visible(out.path).values()).count("second") == 2


@pytest.fixture
def released(tmp_path):
    """Folders that have no ledger, as release a01b234 left them."""
    shutil.unpack_archive(Path(__file__).with_name("released") / "version-1.tar.xz", tmp_path, filter="data")
    return tmp_path


@pytest.mark.parametrize(
    ("folder", "command", "edited", "unchanged"),
    [
        ("decoded", "decode", "f4.srt", "text"),
        ("decoded", "decode", "text", "f4.srt"),
        ("decoded/score", "score", "speakers.csv", "report.html"),
        ("data/dev", "prep", "text", "segments"),
        ("feats/dev", "feats", "feats.scp", "feats.66b4eb33.1.ark"),
        ("neural/model", "lm", "lm.yaml", "tokens.txt"),
    ],
)
def test_without_a_ledger_a_file_that_is_newer_than_its_run_is_kept(
    released, folder, command, edited, unchanged
):
    out = OutputFolder(released / folder, command)
    (out.path / edited).write_text("mine")
    for _ in range(2):  # and once the folder has a ledger
        assert out.owned([edited, unchanged]) == [unchanged]
        out.write(
            dict.fromkeys(out.owned(["speed.json", "summary.json", "spk2utt", "lm.safetensors"]), "new")
        )


def test_without_a_ledger_only_our_own_n_grams_and_weights_are_replaced(released):
    (released / "theirs.arpa").write_text("\\data\\\n")
    (released / "theirs.yaml").write_text("beam: 4\n")
    ours = ["tokens.arpa.gz", "words.arpa"]
    assert OutputFolder(released, "lm").owned([*ours, "theirs.arpa"]) == ours
    assert OutputFolder(released, "tune").owned(["model/tuned.yaml", "theirs.yaml"]) == ["model/tuned.yaml"]
