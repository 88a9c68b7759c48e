"""The manual runs, links up and names the whole API."""

import inspect
import re

import pytest

import qpsvm
from qpsvm.backends import registry
from tests.processes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
API = (ROOT / "docs" / "api.md").read_text("utf-8")


def examples(page):
    """Each Python block, padded so that a traceback gives its line in the page."""
    text = page.read_text("utf-8")
    blocks = (block for block in BLOCK.finditer(text) if block[1] == "python")
    return ["\n" * text.count("\n", 0, block.start(2)) + block[2] for block in blocks]


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_every_example_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr(registry, "_loaded", {})  # An example may register a backend.
    namespace = {"__name__": page.stem}
    for example in examples(page):
        if "import torch" in example:
            pytest.importorskip("torch")
        exec(compile(example, str(page), "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    for path, anchor in links(page):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {ROOT / path for path, _ in links(PAGES[0])}


@pytest.mark.parametrize("name", qpsvm.__all__)
def test_every_export_is_in_the_reference_with_its_signature(name):
    assert re.search(rf"`{name}[`(]", API)
    if inspect.isfunction(value := getattr(qpsvm, name)):
        signature = inspect.signature(value)
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        written = str(inspect.Signature(bare)).replace("'", '"').replace("1e-08", "1e-8")
        assert name + written in " ".join(API.split())
