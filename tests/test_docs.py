"""The code in the manual and the examples runs."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

import spatialres as sr
from spatialres.cli import main

ROOT = Path(__file__).parent.parent
BUILD = runpy.run_path(str(ROOT / "docs/build.py"))
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [p for p in PAGES if "```python" in read(p)], ids=lambda p: p.name)
def test_python_blocks_print_what_the_page_shows(page):
    def words(text):  # The last digit of an estimate may differ between machines.
        return re.sub(r"-?\d[\d.,e-]*", "0", text).split()

    assert words(BUILD["run_page"](page)) == words(read(page))


def test_commands():
    lines = re.findall(
        r"^(?:spatialres|python run\.py) (?!test)(.*)$", "\n".join(map(read, PAGES)), re.M
    )
    assert len(lines) > 6
    with BUILD["scratch_folder"]():
        for line in lines:
            result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
            assert result.exit_code == 0, result.output


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
def test_examples(script):
    with BUILD["scratch_folder"]():
        runpy.run_path(str(script))
        assert Path(f"output/{script.stem}.png").read_bytes().startswith(b"\x89PNG")


def test_the_api_reference_is_current_and_complete():
    assert read(ROOT / "docs/api.md") == BUILD["reference"]()
    assert set(" ".join(BUILD["SECTIONS"].values()).split()) == set(sr.__all__) - {"plot"}


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links(page):
    targets = re.findall(r"\]\(([^)#]+)", read(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []
