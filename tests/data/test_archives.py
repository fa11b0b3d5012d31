import os
import pickle
import random
import struct
import subprocess

import numpy as np
import pytest

from asrtool.data.archives import append_matrix, matrix_shape, read_matrix
from asrtool.data.datadir import read_data_dir
from asrtool.data.tables import read_table
from asrtool.errors import UserError

MATRIX = np.random.default_rng(0).normal(size=(20, 5)).astype(np.float32)


def write(path, matrix=MATRIX, compress=False):
    with path.open("wb") as ark:
        return f"{path}:{append_matrix(ark, 'u1', matrix, compress)}"


@pytest.fixture
def kaldi_values(program):
    """What Kaldi reads, parsed from its text output with no code of ours."""

    def read(specifier):
        done = subprocess.run([program("copy-feats"), specifier, "ark,t:-"], capture_output=True, check=True)
        entries = (entry.split("[") for entry in done.stdout.decode().split("]")[:-1])
        return {key.strip(): np.array(values.split(), float) for key, values in entries}

    return read


@pytest.mark.parametrize("compress", [False, True])
def test_kaldi_reads_our_archives(tmp_path, kaldi_values, compress):
    matrices = {"é": MATRIX, "empty": MATRIX[:0], "short": MATRIX[:3], "flat": np.full((30, 5), -15.9)}
    with (tmp_path / "a.ark").open("wb") as ark:
        offsets = {key: append_matrix(ark, key, matrix, compress) for key, matrix in matrices.items()}
    theirs = kaldi_values(f"ark:{tmp_path}/a.ark")
    for key, matrix in matrices.items():
        ours = read_matrix(f"{tmp_path}/a.ark:{offsets[key]}").ravel()
        np.testing.assert_allclose(ours, theirs[key], atol=1e-5)
        np.testing.assert_allclose(ours, matrix.ravel(), atol=0.02 if compress else 1e-6)


@pytest.mark.parametrize(
    ("command", "mark"),
    [
        ("copy-feats", b"FM "),
        ("copy-feats --compress=true --compression-method=2", b"CM "),
        ("copy-feats --compress=true --compression-method=3", b"CM2 "),
        ("copy-feats --compress=true --compression-method=5", b"CM3 "),
        ("compute-cmvn-stats", b"DM "),
        ("copy-feats", b" [\n"),
    ],
)
def test_we_read_kaldis_archives(tmp_path, program, kaldi_values, command, mark):
    write(tmp_path / "in.ark")
    name, *options = command.split()
    output = f"ark,{'t,' * (b'[' in mark)}scp:{tmp_path}/a.ark,{tmp_path}/a.scp"
    subprocess.run(
        [program(name), *options, f"ark:{tmp_path}/in.ark", output], check=True, capture_output=True
    )
    assert mark in (tmp_path / "a.ark").read_bytes()[:10]
    for ranges in ("", "[1:1]", "[0:1,2:3]", "[:,1:4]", "[1:3]"):
        entry = read_table(tmp_path / "a.scp")["u1"] + ranges
        (tmp_path / "b.scp").write_text(f"u1 {entry}\n")
        np.testing.assert_allclose(
            read_matrix(entry).ravel(), kaldi_values(f"scp:{tmp_path}/b.scp")["u1"], 0, 1e-4
        )
        assert matrix_shape(entry) == read_matrix(entry).shape


def test_ranges_include_both_ends(tmp_path):
    entry = write(tmp_path / "odd [name]:1.ark")
    assert np.array_equal(read_matrix(f"{entry}[1:2]"), MATRIX[1:3])
    for ranges in ("[2:1]", "[20:21]", "[0:30]", "[0:1,0:5]", "[3]"):
        with pytest.raises(UserError, match="range"):
            read_matrix(entry + ranges)


def test_a_text_matrix_may_start_with_an_integer(tmp_path):
    (tmp_path / "a.ark").write_bytes(b"u1 [ 0 1.5\r\n 2e-1 3 ]\r\n")
    np.testing.assert_allclose(read_matrix(f"{tmp_path}/a.ark:3"), [[0, 1.5], [0.2, 3]])


def test_pickles_and_commands_never_run(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "a.ark").write_bytes(b"u1 PKL" + pickle.dumps(Maker()))
    with pytest.raises(UserError, match="pickled"):
        read_matrix(f"{tmp_path}/a.ark:3")
    for entry in (f"mkdir {tmp_path}/made |", f"| mkdir {tmp_path}/made", f"mkdir {tmp_path}/made |:3"):
        with pytest.raises(UserError):
            read_matrix(entry)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("kind", ["float", "compressed", "text"])
def test_damaged_archives(tmp_path, kind):
    path = tmp_path / "a.ark"
    entry = write(path, MATRIX[:9], kind == "compressed")
    data = b"u1 [\n 1 2\n 3 4 ]" if kind == "text" else path.read_bytes()
    for size in range(len(data)):
        path.write_bytes(data[:size])
        for function in (read_matrix, matrix_shape):
            with pytest.raises(UserError, match=r"a\.ark:3: "):
                function(entry)
    noise = random.Random(0)
    for _ in range(300):
        place = noise.randrange(min(30, len(data)))
        path.write_bytes(data[:place] + noise.randbytes(1) + data[place + 1 :])
        try:
            assert np.isfinite(read_matrix(entry)).all()
        except UserError as error:
            assert entry in str(error)


def test_the_limit_on_a_matrix(tmp_path):
    (tmp_path / "a.ark").write_bytes(b"\0BFM " + struct.pack("<bibi", 4, 2**31 - 1, 4, 80))
    with pytest.raises(UserError, match="over the limit"):
        read_matrix(str(tmp_path / "a.ark"))


@pytest.mark.parametrize("name", ["feats.ark", "feats_ascii.ark", "feats_compressed.ark"])
def test_kaldi_io_samples(real_data, kaldi_values, name):
    path = real_data / "formats/kaldi-io" / name
    expected = kaldi_values(f"ark:{path}")
    assert expected
    for key, values in expected.items():
        offset = path.read_bytes().index(f"{key} ".encode()) + len(key) + 1
        np.testing.assert_allclose(read_matrix(f"{path}:{offset}").ravel(), values, atol=1e-4)


def test_lhotse_features(real_data, kaldi_values, monkeypatch):
    path = real_data / "formats/lhotse/mini_librispeech2"
    monkeypatch.chdir(path)
    expected = kaldi_values("scp:feats.scp")
    matrices = {u.id: read_matrix(u.features) for u in read_data_dir(path)}
    assert [matrix.shape for matrix in matrices.values()] == [(1987, 13), (693, 13), (969, 13)]
    for key, matrix in matrices.items():
        np.testing.assert_allclose(matrix.ravel(), expected[key], atol=1e-4)
