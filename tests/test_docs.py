import re
from pathlib import Path

import asrtool
from docs.make_reference import pages

ROOT = Path(__file__).parents[1]


def anchors(page):
    """What GitHub makes of the page's headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_references_are_current():
    stale = [name for name, text in pages().items() if (ROOT / "docs" / name).read_text("utf-8") != text]
    assert not stale, "run python docs/make_reference.py"


def test_the_python_reference_has_every_public_name():
    page = (ROOT / "docs/python.md").read_text("utf-8")
    assert not [name for name in asrtool.__all__ if f"### `asrtool.{name}`" not in page]


def test_links_between_pages_lead_somewhere():
    documents = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("egs/*/*.md")]
    links = [
        (page, page.parent / (file or page.name), anchor)
        for page in documents
        for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text("utf-8"))
    ]
    assert any(anchor for _, _, anchor in links)
    assert not [
        f"{page.name}: {target.name}#{anchor}"
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert not [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme]
