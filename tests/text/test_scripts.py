import unicodedata

import pytest

from asrtool.text.scripts import display_width, join_words, split_words

PHRASES = {
    "thai": "วันนี้อากาศดีมากเราจึงไปเดินเล่นที่สวนสาธารณะ",
    "lao": "ມື້ນີ້ອາກາດດີຫຼາຍພວກເຮົາຈຶ່ງໄປຍ່າງຫຼິ້ນ",
    "khmer": "ថ្ងៃនេះអាកាសធាតុល្អណាស់យើងទៅដើរលេង",
    "burmese": "ဒီနေ့ရာသီဥတုကောင်းလို့လမ်းလျှောက်ထွက်ကြတယ်",
    "japanese": "今日は、天気がいいので「散歩」します。",
}


@pytest.mark.parametrize("script", PHRASES)
def test_a_phrase_without_spaces_is_split_between_clusters_and_joined_again(script):
    words = split_words(PHRASES[script])
    assert join_words(words) == PHRASES[script]
    assert max(map(display_width, words)) <= 8
    assert not any(unicodedata.category(word[0]).startswith("M") or word[0] in "ะาำ" for word in words)
    assert not any(word[-1] in "เแโใไເໄ\u17d2" for word in words)


@pytest.mark.parametrize(
    "text", ["วันนี้ อากาศ ดี", "Donaudampfschifffahrtsgesellschaftskapitän läuft", "안녕 하세요"]
)
def test_words_between_spaces_stay_whole(text):
    assert split_words(text) == text.split()


def test_width_counts_columns():
    assert [display_width(text) for text in ("abc", "天気", "นี้", "e\u0301")] == [3, 4, 1, 1]
