"""Holds the manual to the product. The Python blocks of one page share a namespace."""

import inspect
import pkgutil
import re
from pathlib import Path

import ngrc
import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OPTIONAL = {"dask", "matplotlib", "pandas", "polars", "safetensors", "sklearn", "sktime", "torch"}


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in text_of(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = text_of(page), {"__name__": "manual"}
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python"), "a block is indented or unclosed, so it would not run"
    for block in blocks:
        # The padding makes a traceback name the page's own line.
        source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        try:
            exec(compile(source, str(page), "exec"), namespace)
        except ModuleNotFoundError as error:
            if error.name not in OPTIONAL:
                raise
            pytest.skip(f"{page.name} needs {error.name}")


def test_the_reference_has_every_public_name_and_its_true_signature():
    text = text_of(ROOT / "docs/api.md")
    assert all(re.search(rf"[`.]{name}\b", text) for name in set(ngrc.__all__) - {"__version__"})
    for name, written in re.findall(r"`([\w.]+)(\(.*?\))`", text.partition("## ")[2]):
        found = inspect.signature(pkgutil.resolve_name(f"ngrc.{name}")).parameters.values()
        bare = [one.replace(annotation=one.empty) for one in found if one.name != "self"]
        assert str(inspect.Signature(bare)).replace("'", '"') == written, name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", text_of(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", text_of(path), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], target
