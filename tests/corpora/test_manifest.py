import json

import pytest

from asrtool.errors import UserError

EXPECTED = [("a", "Ann_Lee", 'Well, "yes"'), ("b_c", "Bo", "café; =1+1")]
CLEAN = 'path,text,speaker\na.wav,"Well, ""yes""",Ann Lee\nb c.wav,café; =1+1,Bo\n'
RECORDS = [
    {"audio_filepath": "a.wav", "text": 'Well, "yes"', "speaker": "Ann Lee", "duration": 0.1},
    {"audio_filepath": "b c.wav", "text": "cafe\u0301; =1+1", "speaker": "Bo", "lang": ["fr"]},
]


@pytest.fixture
def manifest(prep, files):
    def read(contents, *options, name="m.csv"):
        corpus = files({name: contents, "a.wav": 2, "b c.wav": 1})
        return prep("manifest", corpus / name, "--no-split", *options)["all"]

    return read


@pytest.mark.parametrize(
    "contents",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        "My recordings,,\n,,\n" + CLEAN + ",,\n",
        CLEAN + "path,text,speaker\n",
        CLEAN.replace("Well, ", "Well,\n"),
        'Speaker ID;File Name;TRANSCRIPT\nAnn Lee;a.wav;"Well, ""yes"""\nBo;b c.wav;"café; =1+1"',
        'path, text, speaker\na.wav, "Well, ""yes""", Ann Lee\nb c.wav, café; =1+1, Bo',
        'path\ttext\tspeaker\na.wav\tWell, "yes"\tAnn Lee\nb c.wav\tcafé; =1+1\tBo',
        'path\ttext\tspeaker\na.wav\t"Well, ""yes"""\tAnn Lee\nb c.wav\tcafé; =1+1\tBo',
        'path|text|speaker\na.wav|Well, "yes"|Ann Lee\nb c.wav|café; =1+1|Bo',
        "\n".join(map(json.dumps, RECORDS)),
    ],
)
def test_every_way_of_saving_gives_the_clean_result(manifest, contents):
    utterances = manifest(contents)
    assert [(u.id, u.speaker, u.text) for u in utterances] == EXPECTED
    assert [u.duration for u in utterances] == [2, 1]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("a.wav,hello\n", "no header row"),
        ("path,text\na.wav,well, yes\n", r"m\.csv:2: 3 cells under 2 columns"),
        (
            'path,text\na.wav,"well\nb c.wav,yes"\n',
            r"m\.csv:2: unpaired quote marks spoil this line and 1 more",
        ),
        ('path,text\na.wav,"Yes" he said\n', r"m\.csv:2: unpaired quote marks"),
        ("path,text\n\na.wav\n", r"m\.csv:3: it has no text"),
        ("path,text\nno.wav,x\n", r"m\.csv:2: no such file: /.*no\.wav or /.*corpus/no\.wav"),
        ("path,text\na.wav,x\na.wav,y\n", "have the same id, a"),
        ("path;text;start;end\na.wav;x;0;1,5\n", "the end is '1,5'; write seconds"),
        ("path,text,start,end\na.wav,x,0,16000\n", "past the recording's end"),
        ("path,text,split\na.wav,x,other\n", "write train, dev or test"),
        ('{"audio": "a.wav", "text": "x"}\n{"audio": "a.w', r"m\.csv:2: expected one JSON object"),
        ('{"audio": "a.wav", "text": "\\ud800"}', "expected one JSON object"),
        ('{"audio": "a.wav", "text": null}', "it has no text"),
        (CLEAN.encode("cp1252"), r"m\.csv:3: .*prep --encoding"),
    ],
)
def test_a_fault_names_its_line_and_cause(manifest, contents, message):
    with pytest.raises(UserError, match=message):
        manifest(contents)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_named_encoding(manifest, encoding):
    assert manifest(CLEAN.encode(encoding), "--encoding", encoding)[1].text == "café; =1+1"


def test_nemo_offsets_become_segments(manifest):
    rows = [{"audio_filepath": "a.wav", "text": 7, "offset": offset, "duration": 0.5} for offset in (0, 1.25)]
    utterances = manifest("\n".join(map(json.dumps, rows)), name="m.json")
    spans = [(u.id, u.text, u.start, u.end) for u in utterances]
    assert spans == [("a-00000000", "7", 0, 0.5), ("a-00001250", "7", 1.25, 1.75)]


def test_sets_by_column_or_by_file_name(prep, files):
    corpus = files({"x/1.wav": 1, "y/1.wav": 1, "m.csv": "wav,text,split\nx/1.wav,a,Train\ny/1.wav,b,val"})
    by_column = prep("manifest", corpus)
    assert {name: part[0].id for name, part in by_column.items()} == {"train": "x-1", "dev": "y-1"}
    files({"train_manifest.csv": "wav,text\nx/1.wav,a", "valid.tsv": "wav\ttext\ny/1.wav\tb"})
    assert prep("manifest", corpus) == by_column


def test_a_path_that_could_be_two_files_is_refused(manifest, files, monkeypatch):
    monkeypatch.chdir(files({"here/a.wav": 1, "here/only.wav": 1}) / "here")
    assert manifest("path,text\nonly.wav,x")[0].audio.endswith("/here/only.wav")
    with pytest.raises(UserError, match="could be"):
        manifest("path,text\na.wav,x")
