"""The docs: their examples run, their links lead somewhere, and their headlines agree."""

import re
import shutil

import pytest
from support import ROOT, python

from scripts.plot_headlines import headlines

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/inspecting.md"])
def test_examples_run(tmp_path, page):
    """As they stand, in order, beside the example checkpoint."""
    examples = re.findall(
        r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE
    )
    assert examples
    (tmp_path / "examples").mkdir()
    shutil.copy(ROOT / "examples/checkpoint.pt", tmp_path / "examples")
    python("\n".join(examples), cwd=tmp_path)


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def sections_of(page):
    """The text under each heading, by the anchor that GitHub gives the heading."""
    _, *parts = re.split(r"^#+ (.*)\n", prose_of(page), flags=re.MULTILINE)
    anchors = [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in parts[::2]]
    return dict(zip(anchors, parts[1::2], strict=True))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in sections_of(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    pages = [f"docs/{page.name}" for page in ROOT.glob("docs/*.md")]
    assert [page for page in pages if f"]({page}) |" not in readme] == []


def test_each_headline_is_in_its_section_and_in_the_plot():
    sections = sections_of(ROOT / "docs/performance.md")
    plot = (ROOT / "docs/headlines.svg").read_text()
    rows = headlines()
    assert [row.speedup for row in rows] == re.findall(r">([\d.]+x)<", plot) != []
    for row in rows:
        section = sections[row.details.partition("#")[2].removesuffix(")")]
        assert f" {row.speedup} faster" in section
        assert row.memory.removeprefix("at most ") in section
        assert f">{row.work}<" in plot, "run scripts/plot_headlines.py"
