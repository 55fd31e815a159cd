"""How long the warm language server takes to answer a change, as a multiple of `ast.parse` of the file.

    python benchmarks/server.py [FILE]

The default file is the model of the installed timm that is nearest to 2,000 lines. The target is 10.
Then a code action in a small file is timed, idle and while a large file is analysed. That target is 10 too.
"""

from __future__ import annotations

import argparse
import ast
import importlib.util
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

TARGET = 10
SMALL = "import torch\ndef f(x):\n    y = torch.exp(x)\n    y += 1\n    return y\n"


class Server:
    def __init__(self) -> None:
        command = [sys.executable, "-m", "autograd_fix", "server"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.send("initialize", {"processId": None, "rootUri": None, "capabilities": {}}, id=1)
        self.receive()

    def send(self, method: str, params: dict[str, Any], **envelope: int) -> None:
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **envelope}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def receive(self) -> dict[str, Any]:
        headers = dict(
            line.split(b": ") for line in iter(lambda: self.process.stdout.readline().strip(), b"")
        )
        if not headers:
            sys.exit(f"the server ended with exit code {self.process.wait()}")
        return json.loads(self.process.stdout.read(int(headers[b"Content-Length"])))

    def answer(self, method: str, params: dict[str, Any]) -> tuple[float, int]:
        """The seconds until the diagnostics come, and their number."""
        start = time.perf_counter()
        self.send(method, params)
        message = self.receive()
        while (
            message.get("params", {}).get("version") != params["textDocument"]["version"]
            and "diagnostics" in message["params"]
        ):
            message = self.receive()  # the project's findings for an earlier version
        if message["method"] != "textDocument/publishDiagnostics":
            sys.exit(f"the server could not check the file: {message['params']}")
        return time.perf_counter() - start, len(message["params"]["diagnostics"])


def code_action_ratio(large: str) -> float:
    server, folder = Server(), Path(tempfile.mkdtemp())
    small = {"uri": (folder / "small/a.py").as_uri(), "version": 0, "languageId": "python", "text": SMALL}
    here = {"line": 3, "character": 0}
    request = {
        "textDocument": {"uri": small["uri"]},
        "range": {"start": here, "end": here},
        "context": {"diagnostics": []},
    }

    def seconds() -> float:
        time.sleep(0.05)
        start = time.perf_counter()
        server.send("textDocument/codeAction", request, id=2)
        if not server.receive().get("result"):
            sys.exit("the large file was done first, or the small one has no fix")
        return time.perf_counter() - start

    try:
        server.answer("textDocument/didOpen", {"textDocument": small})
        idle = statistics.median(seconds() for _ in range(10))
        server.send(
            "textDocument/didOpen",
            {"textDocument": small | {"uri": (folder / "large/b.py").as_uri(), "text": large}},
        )
        busy = [seconds() for _ in range(20)]
    finally:
        server.process.kill()
        folder.rmdir()
    print(
        f"code action      {idle * 1000:6.1f} ms idle; beside a large file"
        f" {statistics.median(busy) / idle:.1f} times that, at worst {max(busy) / idle:.1f}"
    )
    return statistics.median(busy) / idle


def default_file() -> Path:
    spec = importlib.util.find_spec("timm")
    if spec is None or spec.origin is None:
        sys.exit("name a file, or `pip install --no-deps timm`")
    models = sorted(Path(spec.origin).with_name("models").glob("*.py"))
    return min(models, key=lambda path: abs(path.read_bytes().count(b"\n") - 2000))


def seconds_to_parse(text: str) -> float:
    start = time.perf_counter()
    ast.parse(text)
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", type=Path, nargs="?")
    parser.add_argument("--changes", type=int, default=20)
    options = parser.parse_args()
    path = (options.file or default_file()).resolve()
    text = path.read_text(encoding="utf-8")

    server = Server()
    answers, parses = [], []
    try:
        document = {"uri": path.as_uri(), "version": 0, "languageId": "python", "text": text}
        cold, count = server.answer("textDocument/didOpen", {"textDocument": document})
        for version in range(1, options.changes + 1):
            # Every line moves and the code differs, so that no earlier answer fits.
            changed = "\n" * version + text + f"\nEDIT = {version}\n"
            params = {
                "textDocument": {"uri": path.as_uri(), "version": version},
                "contentChanges": [{"text": changed}],
            }
            answers.append(server.answer("textDocument/didChange", params)[0])
            parses.append(seconds_to_parse(changed))
    finally:
        server.process.kill()

    answer, parse = statistics.median(answers), statistics.median(parses)
    print(f"{path.name}: {len(text.splitlines())} lines, {count} diagnostics")
    print(f"first answer     {cold * 1000:6.0f} ms")
    print(f"ast.parse        {parse * 1000:6.0f} ms (median)")
    print(f"answer to change {answer * 1000:6.0f} ms (median; slowest {max(answers) * 1000:.0f} ms)")
    print(f"ratio            {answer / parse:6.1f} (target {TARGET})")
    large = "".join(SMALL.replace("f(", f"f{number}(") for number in range(4000))
    return int(code_action_ratio(large) > TARGET or answer > TARGET * parse)


if __name__ == "__main__":
    sys.exit(main())
