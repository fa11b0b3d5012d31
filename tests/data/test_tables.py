import os
import subprocess
import sys
import unicodedata
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrtool.data.tables import MOST_LINE_BYTES, read_table, write_table
from asrtool.errors import UserError

words = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=6)
words = words.map(lambda word: unicodedata.normalize("NFC", word))
tables = st.dictionaries(words, st.lists(words, max_size=4).map(" ".join), max_size=8)


@given(tables, st.randoms(), st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from(["NFC", "NFD"]))
def test_any_way_of_saving_gives_the_clean_table(tmp_path_factory, table, random, line_end, form):
    lines = [
        key + random.choice([" ", "\t", "  \t"]) + value + random.choice(["", " "])
        for key, value in table.items()
    ]
    lines += ["", " \t"] * random.randrange(2)
    random.shuffle(lines)
    text = random.choice(["", "\ufeff"]) + line_end.join(lines) + random.choice(["", line_end])
    path = tmp_path_factory.getbasetemp() / "saved"
    path.write_bytes(unicodedata.normalize(form, text).encode())
    assert read_table(path) == table


@given(tables)
def test_written_tables_are_lf_in_byte_order_and_read_back(tmp_path_factory, table):
    path = tmp_path_factory.getbasetemp() / "written"
    write_table(path, table)
    ids = [line.split(b" ")[0] for line in path.read_bytes().split(b"\n")[:-1]]
    assert ids == sorted(key.encode() for key in table)
    assert read_table(path) == table


@given(st.binary(max_size=60))
def test_any_bytes_give_a_table_or_a_message_with_the_line(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "bytes"
    path.write_bytes(data)
    try:
        assert ("\ufffd" in "".join(read_table(path))) <= ("\ufffd".encode() in data)
    except UserError as error:
        assert f"{path}:" in str(error)


def test_every_repeated_id_is_listed_with_its_line(tmp_path):
    (tmp_path / "text").write_bytes("é a\nb\n\ne\u0301 c\nb d\n".encode())
    with pytest.raises(UserError, match=r"(?s)text:4: id é appears twice.*text:5: id b appears twice"):
        read_table(tmp_path / "text")


@pytest.mark.parametrize(("word", "encoding"), [("café", "latin-1"), ("한국어", "cp949")])
def test_other_encodings_are_named_or_refused(tmp_path, word, encoding):
    (tmp_path / "text").write_bytes(f"u1 a\nu2 {word}\n".encode(encoding))
    with pytest.raises(UserError, match=r"text:2: .*prep --encoding"):
        read_table(tmp_path / "text")
    assert read_table(tmp_path / "text", encoding) == {"u1": "a", "u2": word}


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_is_read_if_it_has_a_mark(tmp_path, encoding):
    (tmp_path / "text").write_bytes("\ufeffu1\t한글\r\n".encode(encoding))
    assert read_table(tmp_path / "text") == {"u1": "한글"}
    (tmp_path / "text").write_bytes("u1 a\n".encode(encoding))
    with pytest.raises(UserError, match="save it as UTF-8"):
        read_table(tmp_path / "text")


@pytest.mark.parametrize(
    ("member", "kind"),
    [
        ("xl/workbook.xml", "an Excel workbook"),
        ("word/document.xml", "a Word document"),
        ("a", "a zip archive"),
    ],
)
def test_a_document_is_named_for_what_it_is(tmp_path, member, kind):
    with zipfile.ZipFile(tmp_path / "text", "w") as archive:
        archive.writestr("[Content_Types].xml", "")
        archive.writestr(member, "u1 a")
    with pytest.raises(UserError, match=f"this is {kind}"):
        read_table(tmp_path / "text", "latin-1")


def test_files_joined_with_cat_lose_every_byte_order_mark(tmp_path):
    (tmp_path / "text").write_bytes("\ufeffa x\r\n\ufeffb y\r\n".encode())
    assert read_table(tmp_path / "text") == {"a": "x", "b": "y"}


def test_a_path_keeps_its_decomposed_spelling(tmp_path):
    (tmp_path / "wav.scp").write_bytes("e\u0301 e\u0301.wav".encode())
    assert read_table(tmp_path / "wav.scp") == {"é": "e\u0301.wav"}


def test_utf8_in_the_c_locale(tmp_path):
    (tmp_path / "text").write_bytes("u1 café\n".encode())
    code = "from asrtool.data.tables import *; write_table(Path('copy'), read_table(Path('text')))"
    plain = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=plain, check=True)
    assert (tmp_path / "copy").read_bytes() == "u1 café\n".encode()


def test_the_limit_on_a_line(tmp_path):
    path = tmp_path / "text"
    path.write_bytes(b"a b\nc " + b"x" * (MOST_LINE_BYTES - 2) + b"\nd e\n")
    assert list(read_table(path)) == ["a", "c", "d"]
    path.write_bytes(b"a b\n")
    os.truncate(path, 2**36)  # sparse: reading it all would exhaust memory
    with pytest.raises(UserError, match=r"text:2: .*limit of 16 MiB"):
        read_table(path)


def test_a_table_of_many_blocks_keeps_its_lines_and_their_numbers(tmp_path):
    table, path = {f"{n:05}": "word " * (n % 9) + "end" for n in range(9000)}, tmp_path / "text"
    write_table(path, table)
    assert read_table(path) == table
    path.write_text(path.read_text() + "\n00007 again")
    with pytest.raises(UserError, match="text:9002: id 00007"):
        read_table(path)
