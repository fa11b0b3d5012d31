import re
from pathlib import Path

from docs.make_reference import pages

ROOT = Path(__file__).parents[1]


def test_the_references_are_current():
    stale = [name for name, text in pages().items() if (ROOT / "docs" / name).read_text("utf-8") != text]
    assert not stale, "run python docs/make_reference.py"


def test_links_between_pages_lead_somewhere():
    documents = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("egs/*/*.md")]
    links = [
        (page, link)
        for page in documents
        for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))
    ]
    assert links
    assert not [f"{page.name}: {link}" for page, link in links if not (page.parent / link).exists()]
