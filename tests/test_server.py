"""The language server, over its standard streams."""

import json
import subprocess
import sys

import pytest
from samples import FAULTY, SPLIT, WORKING, fixed

from autograd_fix.source.lines import split_lines


class Editor:
    def __init__(self, sandbox):
        self.root = sandbox.root
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([sandbox.program, "server"], cwd=sandbox.root, **pipes)
        self.count = 0
        self.opened = set()
        self.notices = []
        self.request("initialize", processId=None, rootUri=self.root.as_uri(), capabilities={})
        self.notify("initialized")

    def uri(self, name):
        return (self.root / name).as_uri()

    def notify(self, method, envelope=(), **params):
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **dict(envelope)}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def wait_for(self, is_wanted):
        while True:
            headers = dict(
                line.split(b": ") for line in iter(lambda: self.process.stdout.readline().strip(), b"")
            )
            message = json.loads(self.process.stdout.read(int(headers[b"Content-Length"])))
            if is_wanted(message):
                return message
            self.notices.append(message)

    def request(self, method, **params):
        self.count += 1
        self.notify(method, {"id": self.count}, **params)
        return self.wait_for(lambda message: message.get("id") == self.count)["result"]

    def type(self, name, text):
        """Put the text in a buffer, and return its diagnostics."""
        self.count += 1
        document = {"uri": self.uri(name), "version": self.count}
        if name in self.opened:
            self.notify("textDocument/didChange", textDocument=document, contentChanges=[{"text": text}])
        else:
            self.notify(
                "textDocument/didOpen", textDocument=document | {"languageId": "python", "text": text}
            )
        self.opened.add(name)
        return self.wait_for(lambda each: each.get("params", {}).get("version") == self.count)["params"][
            "diagnostics"
        ]

    def actions(self, name, line, *only):
        here = {"line": line, "character": 0}
        context = {"diagnostics": []} | ({"only": only} if only else {})
        where = {"textDocument": {"uri": self.uri(name)}, "range": {"start": here, "end": here}}
        return self.request("textDocument/codeAction", context=context, **where)

    def applied(self, action, name, text):
        lines = [line.encode("utf-16-le") for line in split_lines(text)]
        data = b"".join(lines)
        for edit in reversed(action["edit"]["changes"][self.uri(name)]):
            ends = (edit["range"]["start"], edit["range"]["end"])
            start, end = (sum(map(len, lines[: each["line"]])) + 2 * each["character"] for each in ends)
            data = data[:start] + edit["newText"].encode("utf-16-le") + data[end:]
        return data.decode("utf-16-le")


@pytest.fixture
def editor(sandbox):
    editor = Editor(sandbox)
    with editor.process:
        try:
            yield editor
            assert editor.request("shutdown") is None
            editor.notify("exit")
            editor.process.stdin.close()
            assert editor.process.wait(timeout=30) == 0
        finally:
            editor.process.kill()


def test_an_unsaved_buffer_gets_diagnostics_with_evidence_in_utf_16(editor):
    source = FAULTY.replace("h /=", "c = '😀\u2028'; h /=").replace("\n", "\r\n")
    (diagnostic,) = editor.type("new modèle.py", source)
    assert (diagnostic["code"], diagnostic["severity"]) == ("AGF101", 1)
    assert diagnostic["range"] == {"start": {"line": 6, "character": 15}, "end": {"line": 6, "character": 26}}
    assert 5 in [each["location"]["range"]["start"]["line"] for each in diagnostic["relatedInformation"]]

    (action,) = editor.actions("new modèle.py", 6, "quickfix")
    assert editor.applied(action, "new modèle.py", source) == fixed(source)
    assert editor.type("new modèle.py", fixed(source)) == []


def test_a_quick_fix_takes_one_finding_and_fix_all_takes_all(editor):
    last = "def other(a, b):\n    a /= b; return a  # 😀"
    source = WORKING + last
    assert len(editor.type("a.py", source)) == 2
    quick, everything = editor.actions("a.py", 7)
    assert editor.applied(quick, "a.py", source) == WORKING + fixed(last)
    assert editor.applied(everything, "a.py", source) == fixed(source)
    assert editor.actions("a.py", 0, "source.fixAll") == [everything]
    assert editor.actions("a.py", 7, "quickfix") == [quick]


def test_a_half_typed_file_never_brings_it_down(editor):
    for end in range(0, len(FAULTY), 9):
        editor.type("a.py", FAULTY[:end])
    for text in ("\0", "'\ud83d", "(" * 3000, "    x = (\n"):
        assert editor.type("a.py", text) == editor.actions("a.py", 0) == []
    assert len(editor.type("a.py", FAULTY)) == 1
    assert "internal error" not in json.dumps(editor.notices)


def test_other_files_count_as_they_are_now(editor, sandbox):
    harmless = SPLIT["layers.py"].replace("sigmoid", "neg")
    sandbox.write("layers.py", harmless)
    assert editor.type("train.py", SPLIT["train.py"]) == []
    sandbox.write("layers.py", SPLIT["layers.py"])
    assert len(editor.type("train.py", SPLIT["train.py"])) == 1
    editor.type("layers.py", harmless)
    assert editor.type("train.py", SPLIT["train.py"]) == []
    editor.notify("textDocument/didClose", textDocument={"uri": editor.uri("layers.py")})
    assert len(editor.type("train.py", SPLIT["train.py"])) == 1


def test_settings_hold_and_wrong_ones_are_shown(editor, sandbox):
    sandbox.write("pyproject.toml", "[tool.autograd-fix]\nminimal = true\n")
    assert editor.type("a.py", WORKING) == []
    sandbox.write("pyproject.toml", "[tool.autograd-fix]\nminimum = true\n")
    editor.type("a.py", WORKING)
    assert "did you mean 'minimal'" in editor.notices[-1]["params"]["message"]


def test_without_the_extra_it_says_what_to_install():
    code = "import sys; sys.modules['pygls'] = None; from autograd_fix.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "server"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "[lsp]" in done.stderr


def test_a_large_file_holds_up_no_other_and_stale_work_is_dropped(editor):
    assert len(editor.type("small/a.py", FAULTY)) == 1
    large = "".join(FAULTY.replace("def ", f"def f{number}") for number in range(5000))
    document = {"uri": editor.uri("large/b.py"), "version": -1, "languageId": "python", "text": large}
    editor.notify("textDocument/didOpen", textDocument=document)
    editor.opened.add("large/b.py")
    assert editor.actions("small/a.py", 6, "source.fixAll")
    assert len(editor.type("large/b.py", FAULTY)) == 1
    assert [each for each in editor.notices if each.get("params", {}).get("version") == -1] == []


@pytest.fixture
def shadowing_modules(sandbox):
    for name in ("signal", "select", "types"):
        sandbox.write(f"{name}.py", "open('ran', 'w')\n")


def test_modules_in_the_working_folder_are_not_run(shadowing_modules, editor):
    assert [each["code"] for each in editor.type("model.py", FAULTY)] == ["AGF101"]
    assert not (editor.root / "ran").exists()
