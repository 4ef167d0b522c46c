"""Every link to the manual leads to a page and a heading that exist."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
_CODE_FOLDERS = "src", "deploy", "services", "benchmarks", "tests"
_TEXT_SUFFIXES = ".py", ".yml", ".yaml", ".toml", ".json", ".js", ".html", ""


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def leads_somewhere(source, link):
    path, _, anchor = link.partition("#")
    target = source.parent / path if path else source
    if not anchor or not target.exists():
        return target.exists()
    headings = re.findall(r"(?m)^#+ (.*)", prose(target))
    return anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_links_between_pages_hold():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((?!http)(.*?)\)", prose(page))
    ]
    assert links
    assert [(page.name, link) for page, link in links if not leads_somewhere(page, link)] == []


def test_the_pages_that_code_and_alerts_name_exist():
    links = [
        (path, link)
        for folder in _CODE_FOLDERS
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and path.suffix in _TEXT_SUFFIXES
        for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", path.read_text("latin-1"))
    ]
    assert links
    assert [each for each in links if not leads_somewhere(ROOT / "README.md", each[1])] == []


def test_the_readme_lists_every_page():
    readme = prose(ROOT / "README.md")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []
