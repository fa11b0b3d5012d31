import json

import numpy as np
import pytest
import soundfile

from asrtool.data.audio import read_audio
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
        CLEAN.encode("utf-16"),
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
        ("path,text\na.wav,x\na.wav,y\n", "2 rows share .*a.wav"),
        ("id,path,text\nu,a.wav,x\nu,b c.wav,y\n", "have the same id, u"),
        ("path;text;start;end\na.wav;x;0;1,500\n", "the end is '1,500'; write seconds"),
        ("path,text,start,end\na.wav,x,0,16000\n", "past the recording's end"),
        ("path,text,split\na.wav,x,other\n", "write train, dev or test"),
        ('{"audio": "a.wav", "text": "x"}\n{"audio": "a.w', r"m\.csv:2: expected one JSON object"),
        ('{"audio": "a.wav", "text": "\\ud800"}', "expected one JSON object"),
        ('{"audio": "a.wav", "text": ["x"]}', "its text is not a text"),
        ("path,text,start\na.wav,x,0\na.wav,y,1\n", r"m\.csv:2: 2 rows share"),
        ("path,text,start,end\na.wav,x,,\na.wav,y,1,2\n", r"m\.csv:2: 2 rows share"),
        (
            "id,path,text,von,bis\nu,a.wav,x,0,8000\nv,a.wav,x,8000,16000\n",
            "2 rows share.*what von, bis mean",
        ),
        ("path,text,Anfang,Ende\na.wav,x,0.5,1\n", "'Anfang' and 'Ende' may choose a part"),
        ("path,text,start_frame\na.wav,x,50\n", "'start_frame' may choose a part"),
        ("path,text,Start (min)\na.wav,x,0.01\n", "may choose a part"),
        ("path,text,time\na.wav,x,0:01 - 0:02\n", "'time' may choose a part"),
        ('{"audio": "a.wav", "text": "x", "timestamps": [0.5, 1]}', "'timestamps' may choose a part"),
        ("path,text,start,begin_ms\na.wav,x,1,500\n", "start and begin_ms give different starts"),
        ("path,text,channel\na.wav,x,BBC\n", "the channel is 'BBC'"),
        ("path,text,channel\na.wav,x,right\n", "there is no channel 1"),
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


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("begin_time,end_time", "0,0.5", "1.25,2"),
        ("Start (s),End (s)", "0,0.5", "1.25,2"),
        ("startTime,endTime", "0,0.5", "1.25,2"),
        ("start_ms,duration_ms", "0,500", "1250,750"),
        ("start,end", '0 s,"0,5"', "1250 ms,2e0"),
        ("onset,offset", "0,0.5", "1.25,2"),
        ("From,To", "0:00,00:00:00.5", '"00:00:01,250",0:02'),
        ("start,end,start_date,timestamp", ",0.5,2024-01-02,1700000000", "1.25,2,1.2.2024,1700000001"),
    ],
)
def test_times_are_understood_under_any_usual_name(manifest, header, first, second):
    utterances = manifest(f"audio,text,{header}\na.wav,x,{first}\na.wav,y,{second}")
    assert [(u.start, u.end) for u in utterances] == [(0, 0.5), (1.25, 2)]


def test_columns_can_be_given_a_meaning(manifest):
    options = [
        f"--column={pair}" for pair in ("Datei=audio", "satz=text", "von=start", "bis=end_ms", "to=ignore")
    ]
    [utterance] = manifest("Datei;text;Satz;von;bis;to\na.wav;raw;x;0.5;1500;Bo", *options)
    assert (utterance.text, utterance.start, utterance.end) == ("x", 0.5, 1.5)
    with pytest.raises(UserError, match="expected NAME=MEANING"):
        manifest(CLEAN, "--column", "von=anfang")


@pytest.mark.parametrize(
    ("header", "first", "second", "refused"),
    [
        ("t0,t1", "1,2.25", "0,0.1", "'t0' and 't1'"),
        ("in,out", "00:00:01.0,00:00:01.5", "0:00,0:01", "'in' and 'out'"),
        ("Anfang,Ende", "500,1500", "100,900", "'Anfang' and 'Ende'"),
        ("seek,duration", "1.5,0.4", "0,0.5", "'seek' may"),
        ("words_said,letters", "3,14", "2,9", None),
        ("rate,frames", "8000,16000", "8000,8000", None),
        ("confidence,duration", "0.9,2", "0.5,1", None),
        ("take,duration", "0,1.5", "0,1", None),
    ],
)
def test_numbers_that_fit_the_audio_as_spans_are_not_ignored(manifest, header, first, second, refused):
    contents = f"audio,text,{header}\na.wav,x,{first}\nb c.wav,y,{second}"
    if refused:
        with pytest.raises(UserError, match=refused):
            manifest(contents)
    else:
        assert [u.duration for u in manifest(contents)] == [2, 1]


def test_clips_that_are_cut_already_are_read_whole(manifest):
    utterances = manifest("audio,text,begin_time,end_time\na.wav,x,0.25,2.25\nb c.wav,y,7,8")
    assert [(u.start, u.duration) for u in utterances] == [(0, 2), (0, 1)]


@pytest.mark.parametrize("names", [("0", "1"), ("1.0", "2.0"), ("A", "B"), ("left", "Right")])
def test_each_row_gets_its_channel(manifest, files, names):
    soundfile.write(files({"a.wav": 1}) / "call.wav", np.full((8000, 2), [0.25, -0.5]), 8000)
    utterances = manifest("audio,text,channel\ncall.wav,x,{}\ncall.wav,y,{}".format(*names))
    assert [(u.text, read_audio(u, 8000).mean()) for u in utterances] == [("x", 0.25), ("y", -0.5)]
    with pytest.raises(UserError, match="may count from 0 or from 1"):
        manifest("audio,text,channel\ncall.wav,x,1")


@pytest.mark.parametrize("name", ["begin_time.csv", "start_s.csv"])
def test_everyday_tables(prep, real_data, name):
    utterances = prep("manifest", real_data / "everyday/tables" / name, "--no-split")["all"]
    assert [(u.start, u.end) for u in utterances] == [(0, 1.12), (1.12, 2.19), (2.19, 3.29)]


def test_a_table_that_is_left_out_and_audio_in_two_sets_are_named(prep, files, caplog):
    header = "id,audio,text,start,end\n"
    corpus = files(
        {"a.wav": 4, "batch2.csv": header, "train.csv": f"{header}t1,a.wav,x,0,2"}
        | {"test.csv": f"{header}copied,b.wav,x,0.1,2\nnext,a.wav,y,1.9,4"}
    )
    files({"b.wav": (corpus / "a.wav").read_bytes()})
    prep("manifest", corpus)
    assert "batch2.csv" in caplog.text
    assert "1 held-out utterances" in caplog.text and "copied in test is t1 in train" in caplog.text


def test_a_folder_with_only_a_workbook_says_how_to_save_it(prep, files):
    with pytest.raises(UserError, match=r"list\.xlsx: this is an Excel workbook"):
        prep("manifest", files({"list.xlsx": b"PK\3\4 xl/workbook.xml"}))
