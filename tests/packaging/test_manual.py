"""The manual as GitHub renders it: its tables hold together, and its links lead somewhere."""

import functools
import re
import tomllib
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

from tests.harness.schemas import fields
from tests.harness.tools import ROOT
from vft.protocol.crd import structural_schema
from vft.spec.data import SetSettings
from vft.spec.model import Spec

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@functools.cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def contents(page, opening):
    """What stands in each element of a kind, such as a heading or a table's cell."""
    return [tokens(page)[at + 1] for at, token in enumerate(tokens(page)) if token.type == opening]


def inline_parts(page):
    return [part for token in tokens(page) for part in token.children or []]


def links(page):
    """The file and the anchor of each link and picture within the repository."""
    for part in inline_parts(page):
        target = part.attrs.get("href") or part.attrs.get("src")
        if target and not re.match(r"https?:", target):
            file, _, anchor = unquote(target).partition("#")
            yield (page.parent / file).resolve() if file else page, anchor


def anchors(page):
    titles = ("".join(part.content for part in title.children) for title in contents(page, "heading_open"))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_no_link_dangles(page):
    dangling = [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert dangling == []


@each_page
def test_every_row_is_in_a_table_and_has_all_its_cells(page):
    paragraphs = (paragraph.content for paragraph in contents(page, "paragraph_open"))
    assert [text for text in paragraphs if re.search(r"(?m)^\||\|$", text)] == []
    lines = page.read_text().split("\n")
    for first, end in (token.map for token in tokens(page) if token.type == "table_open"):
        borders = {line: len(re.findall(r"(?<!\\)\|", line)) for line in lines[first:end]}
        assert [line for line, count in borders.items() if count != borders[lines[first]]] == []


@each_page
def test_no_markup_is_left_as_text_and_no_text_is_taken_for_a_tag(page):
    parts = inline_parts(page)
    assert [part.content for part in parts if part.type == "html_inline"] == []
    texts = (part.content for part in parts if part.type == "text")
    assert [text for text in texts if re.search(r"`|\*\*|\]\(", text)] == []


def test_the_readme_links_to_every_page():
    assert {*PAGES} - {file for file, _ in links(ROOT / "README.md")} == {ROOT / "README.md"}


def test_the_pages_that_the_source_cites_exist():
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]
    folders = [*packages["wheel"]["packages"], "benchmarks", "charts", "examples"]
    files = [file for top in folders for file in (ROOT / top).rglob("*") if file.suffix in {".py", ".yaml"}]
    cited = {page for file in files for page in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text())}
    assert {ROOT / page for page in cited} - {*PAGES} == set()


def test_every_field_of_the_spec_has_a_row_or_a_heading():
    page = ROOT / "docs/spec.md"
    shown = {part.content.strip("`") for kind in ("td_open", "heading_open") for part in contents(page, kind)}
    # A set's own value for a field of `data` is described once, there.
    inherited = tuple(f"data.sets[].{field.alias}" for field in SetSettings.model_fields.values())
    paths = [path for path, _ in fields(structural_schema(Spec))]
    assert [path for path in paths if path not in shown] == [
        path for path in paths if path.startswith(inherited)
    ]
