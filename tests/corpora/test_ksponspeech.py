import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrtool.corpora.ksponspeech import clean_transcript


@pytest.mark.parametrize(
    ("marked", "phonetic", "spelling"),
    [
        ("b/ 오늘 날씨가 참 좋네. n/", "오늘 날씨가 참 좋네", None),
        ("내일 (3시)/(세 시)에 볼까?", "내일 세 시에 볼까", "내일 3시에 볼까"),
        ("어/ 그+ 그러니까, 내가 먼저* 갈게 l/", "어 그 그러니까 내가 먼저 갈게", None),
        ("(PC방)(피씨방) 가자", "피씨방 가자", "PC방 가자"),
        ("(5분) 뒤에 갈게", "5분 뒤에 갈게", None),
        ("그 club/ 말이야", "그 club 말이야", None),
        ("C# 하고 50%", "C샾 하고 50퍼센트", "C샾 하고 50%"),
        ("(3.5%)/(삼 점 오 프로)야.b/n/", "삼 점 오 프로야", "3.5%야"),
        ("o/ u/", "", None),
    ],
)
def test_the_rules(marked, phonetic, spelling):
    assert clean_transcript(marked, "phonetic") == phonetic
    assert clean_transcript(marked, "spelling") == (spelling or phonetic)


# Each part is (marked, phonetic, spelling), so the right answers are known without parsing anything.
hangul = st.text("가나다한글말", min_size=1, max_size=3)
latin = st.text("blonuPC3", min_size=2, max_size=4)
parts = st.one_of(
    st.sampled_from("blonu").map(lambda tag: (f"{tag}/", "", "")),
    st.builds(
        lambda word, mark: (word + mark, word, word), hangul | latin, st.sampled_from(["", *"/+*.,?!"])
    ),
    st.builds(
        lambda spelt, said, slash, ending: (
            f"({spelt}){slash}({said}){ending}",
            said + ending,
            spelt + ending,
        ),
        latin,
        st.lists(hangul, min_size=1, max_size=2).map(" ".join),
        st.sampled_from(["/", ""]),
        st.sampled_from(["", "에"]),
    ),
)


@given(st.lists(parts, max_size=8))
def test_marking_up_and_cleaning_gives_the_words_back(sentence):
    marked, phonetic, spelling = (
        " ".join(filter(None, (part[side] for part in sentence))) for side in range(3)
    )
    assert clean_transcript(marked, "phonetic") == phonetic
    assert clean_transcript(marked, "spelling") == spelling


@given(st.text("가bn ()/+*.?#%", max_size=20), st.sampled_from(["phonetic", "spelling"]))
def test_broken_markup_leaves_no_marks(marked, side):
    cleaned = clean_transcript(marked, side)
    assert not set(cleaned) & set("()/+*.?#")
    assert cleaned.count("가") <= marked.count("가")


@pytest.mark.parametrize("top", ["KsponSpeech_eval/", ""])
def test_scripts(prep, files, caplog, top):
    corpus = files(
        {
            "scripts/train.trn": "K_01/K_0001/K_1.pcm :: (3시)/(세 시)\r\nK_01/K_0001/K_2.pcm :: b/ n/\r\n",
            "scripts/eval_clean.trn": "KsponSpeech_eval/eval_clean/E_1.pcm :: 네.\n",
            "K_01/K_0001/K_1.pcm": bytes(32000),
            f"{top}eval_clean/E_1.pcm": bytes(16001),
        }
    )
    sets = prep("ksponspeech", corpus, "--transcript", "spelling")
    found = {name: [(u.id, u.text, u.duration) for u in part] for name, part in sets.items()}
    assert found == {"train": [("K_1", "3시", 1.0)], "eval_clean": [("E_1", "네", 0.5)]}
    assert "dropped 1 utterances of train that have no words: K_2" in caplog.text


def test_cp949_files_beside_the_audio(prep, files):
    for n in range(3):
        corpus = files(
            {f"K_01/K_{n}.pcm": bytes(320), f"K_01/K_{n}.txt": "똠방 (1)/(일)\r\n".encode("cp949")}
        )
    texts = {name: [u.text for u in part] for name, part in prep("ksponspeech", corpus).items()}
    assert texts == {"train": ["똠방 일"], "dev": ["똠방 일"], "test": ["똠방 일"]}
