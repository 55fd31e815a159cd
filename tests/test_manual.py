"""The manual agrees with the tool: the README's output, the links, and the reasons that it quotes."""

import re
import shutil
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[1]
PAGES = [
    REPOSITORY / "README.md",
    REPOSITORY / "testdata/README.md",
    *sorted(REPOSITORY.glob("docs/**/*.md")),
]


def test_the_readme_shows_real_output(sandbox):
    shutil.copy(REPOSITORY / "testdata/example.py", sandbox.write("testdata/example.py", ""))
    shown = re.findall(r"```console\n\$ autograd-fix (.*?)\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    assert shown
    for words, output in shown:
        printed = sandbox.run(*words.split()).stdout
        assert [line.rstrip() for line in printed.rstrip().splitlines()] == output.splitlines()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(REPOSITORY).as_posix())
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        headings = re.findall(r"^#+ (.*)", (page.parent / name if name else page).read_text(), re.MULTILINE)
        assert not anchor or anchor in {heading.lower().replace(" ", "-") for heading in headings}


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"^\| \[.*?\]\((docs/[^/]*?)\)", PAGES[0].read_text(), re.MULTILINE))
    assert listed == {f"docs/{page.name}" for page in REPOSITORY.glob("docs/*.md")}


def test_the_reasons_for_declining_are_those_of_the_analysis():
    source = "".join(path.read_text() for path in REPOSITORY.glob("codemods/analysis/**/*.py"))
    reasons = re.findall(r"^\| `(.*?)` \|", (REPOSITORY / "docs/safety.md").read_text(), re.MULTILINE)
    assert reasons
    assert [reason for reason in reasons if f'"{reason}"' not in source] == []
