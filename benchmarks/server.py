"""How long the warm language server takes to answer a change, as a multiple of `ast.parse` of the file.

    python benchmarks/server.py [FILE]

The default file is the model of the installed timm that is nearest to 2,000 lines. The target is 10.
"""

from __future__ import annotations

import argparse
import ast
import importlib.util
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

TARGET = 10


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
        if message["method"] != "textDocument/publishDiagnostics":
            sys.exit(f"the server could not check the file: {message['params']}")
        return time.perf_counter() - start, len(message["params"]["diagnostics"])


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
    return int(answer > TARGET * parse)


if __name__ == "__main__":
    sys.exit(main())
