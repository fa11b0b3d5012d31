import pytest

from asrtool.errors import UserError


@pytest.mark.parametrize(
    ("reference", "hypothesis", "options", "expected"),
    [
        ("", "a b", "", (0, 0, 0, 2)),
        ("a b", "", "", (2, 0, 2, 0)),
        ("a\u00a0b", "a b", "", (2, 0, 0, 0)),
        ("caf\u00e9 한", "cafe\u0301 \u1112\u1161\u11ab", "", (2, 0, 0, 0)),
        ("a b c x y", "x y d e f", "", (5, 5, 0, 0)),
        ("a b c x y", "x y d e f", "--sclite", (5, 0, 3, 3)),
        # Markup in a Kaldi text
        ("x{y} { a / b } (uh) @", "x{y} { a / b } (uh) @", "", (8, 0, 0, 0)),
        ("x{y}", "xy", "--sclite", (1, 1, 0, 0)),
        ("{ a / b } (uh) c", "b c", "--sclite", (3, 0, 0, 0)),
        ("{ ab / cd } e", "cd f", "--sclite --unit char", (3, 1, 0, 0)),
        # Case
        ("ÉCOLE ПРИВЕТ ΟΔΟΣ ΜΑΪ́ΟΥ", "école привет οδος μαΐου", "", (4, 0, 0, 0)),
        ("STRASSE IŞIK İZMİR", "Straße ışık İzmir", "", (3, 0, 0, 0)),
        ("Işık Irmak", "ışık ırmak", "", (2, 0, 0, 0)),
        ("I met Yıldız", "i met yıldız", "", (3, 0, 0, 0)),
        ("STRAẞE", "straße", "", (1, 0, 0, 0)),
        ("Maße sık", "Masse sik", "", (2, 2, 0, 0)),
        ("A b", "a b", "--case-sensitive", (2, 1, 0, 0)),
        # Punctuation
        ("IT'S WELL KNOWN", "“It’s well-known…”", "--normalize", (3, 0, 0, 0)),
        ("he said it's fine now", "He said, 'It's fine,' ‘now’.", "--normalize", (5, 0, 0, 0)),
        ("the dogs' day", "The dogs day.", "--normalize", (3, 1, 0, 0)),
        ("we're 3.5 5%", "were 35 5", "--normalize", (3, 3, 0, 0)),
        ("नमस्ते दुनिया", "नमस्ते, दुनिया।", "--normalize", (2, 0, 0, 0)),
        ("你好世界", "你好，世界。", "--normalize --unit char", (4, 0, 0, 0)),
        # Whisper's normalisers
        ("MISTER GREY'S COLOUR", "Mr. Gray's, um, color.", "--normalizer english", (4, 0, 0, 0)),
        ("four thousand six hundred and eighty five", "4,685", "--normalizer english", (1, 0, 0, 0)),
        ("the cause", "the because", "--normalizer english", (2, 1, 0, 0)),
        ("twenty one { a / b } twenty two", "21 b 22", "--normalizer english --sclite", (3, 0, 0, 0)),
        ("Grüße [Lärm] zwei", "grüße, 2!", "--normalizer basic", (2, 1, 0, 0)),
        # Units
        ("ab  cd", "abcd", "--unit char", (4, 0, 0, 0)),
        ("ab  cd", "abcd", "--unit char-space", (5, 0, 1, 0)),
        ("我用iPhone打 call", "我 用 iphone 大 call", "--unit mixed", (5, 1, 0, 0)),
    ],
)
def test_what_is_counted(counts, write, reference, hypothesis, options, expected):
    files = write("ref/text", f"u1 {reference}\n"), write("hyp/text", f"u1 {hypothesis}\n")
    assert counts(*files, *options.split()) == expected


def test_words_are_mapped_on_both_sides(score, write):
    write("map", "OK okay\nuh\n[noise]\ngonna going to\nuh-huh yes\n")
    write("ref", "u1 okay [noise] gonna make noise yes\n")
    write("hyp", 'u1 "Ok," uh... going to make noise, uh-huh.\n')
    result = score("ref", "hyp", "--map", "map", "--normalize")
    assert (result["errors"], result["total"]) == (0, 6)
    assert {"words mapped by map", "punctuation dropped", "case folded"} < set(result["applied"])
    with pytest.raises(UserError, match="ok is also mapped"):
        score("ref", "hyp", "--map", write("map", "OK okay\nok fine\n"))


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"too{sign}two"
            for sign in (",", ", ", ";", "|", "=", ":", ": ", "->", " -> ", " => ", " → ", " - ")
        ),
        *(
            '"too" "two"',
            '{"too": "two"}',
            "2,two",
            "too\ttwo\talike",
            "too two # alike",
            "going to,gonna",
            "going to\tgonna",
        ),
    ],
)
def test_a_map_in_another_format_is_refused(score, write, line):
    with pytest.raises(UserError, match="map:2: "):
        score(write("ref", "u1 too"), "ref", "--map", write("map", f"uh\n{line}\n"))


def test_a_map_may_hold_signs_that_belong_to_its_words(counts, write):
    write("map", "1,000\tone thousand\n10:30 ten thirty\n<lang=en>\n, comma\ns:t sankt\n# number\n")
    write("ref", "u1 one thousand ten thirty comma sankt number")
    assert counts("ref", write("hyp", "u1 <lang=en> 1,000 10:30 , s:t #"), "--map", "map") == (7, 0, 0, 0)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "options", "advice"),
    [
        ("YES NO", "Yes, no.", "", "--normalize"),
        ("YES NO", "yes no", "--case-sensitive", "--case-sensitive"),
        ("YES NO", "Yes, no.", "--case-sensitive", "--normalize"),
        ("今天天气很好", "今天天汽很好", "", "--unit char"),
        ("yes, no.", "yes, maybe.", "", None),
    ],
)
def test_a_misleading_rate_comes_with_advice(score, write, reference, hypothesis, options, advice):
    result = score(write("ref", f"u1 {reference}"), write("hyp", f"u1 {hypothesis}"), *options.split())
    assert advice in " ".join(result["notes"]) if advice else not result["notes"]
