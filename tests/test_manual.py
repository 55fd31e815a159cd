"""The manual agrees with the tool: the README's output, the links, and the reasons that it quotes."""

import re
import shutil
import subprocess
from pathlib import Path
from subprocess import PIPE, STDOUT

import pytest

REPOSITORY = Path(__file__).parents[1]
PAGES = [
    REPOSITORY / "README.md",
    REPOSITORY / "testdata/README.md",
    *sorted(REPOSITORY.glob("docs/**/*.md")),
]


@pytest.mark.parametrize("page", ["README.md", "docs/usage.md"])
def test_the_output_that_is_shown_is_real(sandbox, page):
    """A line of three dots stands for one or more lines."""
    for name in ("testdata/example.py", "testdata/gan.py"):
        shutil.copy(REPOSITORY / name, sandbox.write(name, ""))
    shown = re.findall(
        r"```console\n\$ autograd-fix (.*?)\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL
    )
    assert shown
    for words, output in shown:
        command = [sandbox.program, *words.split()]
        done = subprocess.run(command, cwd=sandbox.root, stdout=PIPE, stderr=STDOUT, text=True, timeout=200)
        printed = "".join(line.rstrip() + "\n" for line in done.stdout.rstrip().splitlines())
        lines = ("(.*\n)+" if line == "..." else re.escape(line) + "\n" for line in output.splitlines())
        assert re.fullmatch("".join(lines), printed), printed


@pytest.mark.filterwarnings("error")
def test_the_examples_for_installed_models_run_with_their_flags_off():
    blocks = re.findall(
        r"```python\n(.*?)```", (REPOSITORY / "docs/installed-models.md").read_text(), re.DOTALL
    )
    assert blocks
    for block in blocks:
        exec(block, names := {})
        assert names["model"][1].inplace is False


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
    reasons = re.findall(r"^\| `(.*?)` \|", (REPOSITORY / "docs/reference.md").read_text(), re.MULTILINE)
    assert reasons
    assert [reason for reason in reasons if f'"{reason}"' not in source] == []
