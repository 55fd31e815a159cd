"""Fixtures for the tests that go through the installed command."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


class Sandbox:
    """A project folder, and the command run inside it."""

    is_program_failing = False

    def __init__(self, root: Path) -> None:
        self.root = root
        search = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self.env = {**os.environ, "PATH": search}
        self.env.pop("NO_COLOR", None)
        self.program = shutil.which("autograd-fix", path=search)
        assert self.program, "install the project first: scripts/test does"

    def write(self, name: str, content: str | bytes) -> Path:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def read(self, name: str) -> str:
        return (self.root / name).read_bytes().decode()

    def run(self, *words: str, stdin: str | bytes = b"", **keywords) -> subprocess.CompletedProcess:
        """The streams come back as text with their line ends untouched, and `raw` holds stdout's bytes."""
        keywords = {"cwd": self.root, "env": self.env, "timeout": 120, **keywords}
        data = stdin.encode() if isinstance(stdin, str) else stdin
        done = subprocess.run([self.program, *words], input=data, capture_output=True, **keywords)
        done.raw = done.stdout
        done.stdout, done.stderr = (each.decode(errors="replace") for each in (done.stdout, done.stderr))
        assert self.is_program_failing or "Traceback" not in done.stderr, done.stderr
        return done

    def findings(self, *words: str, **keywords) -> list[dict]:
        return json.loads(self.run("--output-format", "json", *words, **keywords).stdout)

    def reported_files(self, *words: str, **keywords) -> set[str]:
        return {finding["path"] for finding in self.findings(*words, **keywords)}

    def git(self, *words: str, stdin: bytes = b"") -> None:
        settings = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "core.autocrlf=false"]
        done = subprocess.run(["git", *settings, *words], input=stdin, cwd=self.root, capture_output=True)
        assert done.returncode == 0, done.stderr


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def sandbox(tmp_path: Path) -> Sandbox:
    root = tmp_path.resolve() / "project"
    root.mkdir()
    (root / "setup.cfg").touch()
    return Sandbox(root)
