"""The language server: diagnostics and fixes for unsaved buffers, from the same engine as the command."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Coroutine, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any, TypeVar

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from autograd_fix import __version__
from autograd_fix.cli import PROGRAM
from autograd_fix.cli.console import UsageError
from autograd_fix.cli.lsp_analyst import Analyst, Offer
from autograd_fix.cli.lsp_lanes import LaneDied, Lanes
from autograd_fix.cli.settings import SettingsFinder
from autograd_fix.findings import Finding
from autograd_fix.fixing.diff import differing_lines
from autograd_fix.fixing.workspace import Target
from autograd_fix.source.document import Contents, SourceError, is_notebook
from autograd_fix.source.lines import split_lines
from autograd_fix.source.project import Scope, find_scope

FIX_ALL = f"{types.CodeActionKind.SourceFixAll.value}.{PROGRAM}"
_QUICK_FIX = types.CodeActionKind.QuickFix.value
_PAUSE = 0.005  # long enough for changes that are already queued to replace this one
_PATIENCE = 0.2
"""For how long a file's own findings are held back, in case those with its project follow at once."""
T = TypeVar("T")
_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "suspect": types.DiagnosticSeverity.Warning,
    "warning": types.DiagnosticSeverity.Information,
}
_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


@dataclass
class _Buffer:
    uri: str
    path: Path
    is_on_disk: bool
    version: int = 0
    lines: tuple[str, ...] = ()
    tasks: set[asyncio.Task[Any]] = field(default_factory=set)
    """The work that its next change makes stale."""
    is_project_slow: bool = True

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self.tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self.tasks.discard)
        return task

    def drop_work(self) -> None:
        for task in self.tasks:
            task.cancel()


class _Session:
    def __init__(self, server: LanguageServer) -> None:
        self._server = server
        self._lanes = Lanes()
        self._buffers: dict[str, _Buffer] = {}
        self._complaints: set[str] = set()

    def open(self, params: types.DidOpenTextDocumentParams) -> None:
        uri = params.text_document.uri
        name = to_fs_path(uri) if uri.startswith("file:") else None
        # A notebook's cell is left alone: what the other cells read would be out of sight.
        if name and not is_notebook(Path(name)):
            self._buffers[uri] = _Buffer(uri, Path(os.path.realpath(name)), True)
        elif uri.startswith("untitled:"):
            self._buffers[uri] = _Buffer(
                uri, Path(f"<{Path(uri.partition(':')[2]).name}>.py").absolute(), False
            )
        self._lanes.look_for_new_files()
        self.change(params)

    def change(self, params: types.DidChangeTextDocumentParams | types.DidOpenTextDocumentParams) -> None:
        if buffer := self._buffers.get(params.text_document.uri):
            text = self._server.workspace.get_text_document(buffer.uri).source
            buffer.version, buffer.lines = params.text_document.version, tuple(split_lines(text))
            self._lanes.overlays[buffer.path] = Contents(text.encode(errors="replace"), "utf-8")
            buffer.drop_work()
            buffer.start(self._diagnose(buffer))

    def save(self, _: types.DidSaveTextDocumentParams) -> None:
        """Findings depend on other files, so every open buffer is looked at again."""
        self._lanes.look_for_new_files()
        for buffer in self._buffers.values():
            buffer.start(self._diagnose(buffer, is_changed=False))

    def close(self, params: types.DidCloseTextDocumentParams) -> None:
        if buffer := self._buffers.pop(params.text_document.uri, None):
            buffer.drop_work()
            self._lanes.overlays.pop(buffer.path, None)
            self._server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(buffer.uri, []))

    async def code_actions(self, params: types.CodeActionParams) -> list[types.CodeAction]:
        buffer = self._buffers.get(params.text_document.uri)
        target = self._target(buffer) if buffer else None
        if buffer is None or target is None:
            return []
        only, lines = params.context.only, (params.range.start.line + 1, params.range.end.line + 1)
        wanted = lines if _is_asked_for(_QUICK_FIX, only) else None, _is_asked_for(FIX_ALL, only)
        overlays = dict(self._lanes.overlays)
        work = buffer.start(self._lanes.call(buffer.path, Analyst.offers, target, *wanted))
        try:
            await asyncio.wait([work])
        finally:
            work.cancel()  # if the editor has cancelled the request
        if work.cancelled() or work.exception():
            return []
        is_fresh = [
            all(overlays.get(path) == self._lanes.overlays.get(path) for path in each.texts)
            for each in work.result()
        ]
        return [self._action(buffer, each) for each in compress(work.result(), is_fresh)]

    def _action(self, buffer: _Buffer, offer: Offer) -> types.CodeAction:
        edit = types.WorkspaceEdit(
            {self._uri(path): self._text_edits(*texts) for path, texts in offer.texts.items()}
        )
        finding = offer.finding
        if finding is None or finding.fix is None:
            return types.CodeAction(f"{PROGRAM}: fix all", FIX_ALL, edit=edit)
        is_safe = finding.fix.safety == "safe"
        others = ", ".join(sorted(path.name for path in finding.fix.paths - {buffer.path}))
        title = f"{finding.rule.code}: {finding.fix.description}"
        title += (f" (in {others})" if others else "") + ("" if is_safe else " (may change what is trained)")
        return types.CodeAction(
            title, _QUICK_FIX, [self._diagnostic(buffer, finding)], is_preferred=is_safe, edit=edit
        )

    async def _diagnose(self, buffer: _Buffer, is_changed: bool = True) -> None:
        await asyncio.sleep(_PAUSE)
        target = self._target(buffer)
        if target is None:
            return self._publish(buffer, ())
        alone, early, own_seconds = replace(target, scope=Scope.alone(target.path)), None, 0.0
        if is_changed and buffer.is_project_slow and alone != target:
            start = time.monotonic()
            own = await self._findings(alone)
            own_seconds = time.monotonic() - start
            early = asyncio.get_running_loop().call_later(_PATIENCE, self._publish, buffer, own)
        start = time.monotonic()
        try:
            findings = await self._findings(target)
        finally:
            if early:
                early.cancel()
        buffer.is_project_slow = time.monotonic() - start > _PATIENCE + own_seconds
        self._publish(buffer, findings)

    async def _findings(self, target: Target) -> Sequence[Finding]:
        try:
            result = await self._lanes.call(target.path, Analyst.findings, target)
        except LaneDied:
            result = SourceError(target.path, "the analysis died on this file")
        if isinstance(result, SourceError):
            self._log(result)  # usually a half-typed line, which other tools already mark
            return ()
        return result

    def _publish(self, buffer: _Buffer, findings: Sequence[Finding]) -> None:
        diagnostics = [self._diagnostic(buffer, finding) for finding in findings]
        params = types.PublishDiagnosticsParams(buffer.uri, diagnostics, buffer.version)
        self._server.text_document_publish_diagnostics(params)

    def _target(self, buffer: _Buffer) -> Target | None:
        path = buffer.path
        try:
            settings = SettingsFinder().for_folder(path.parent)
        except UsageError as error:
            if str(error) not in self._complaints:
                self._complaints.add(str(error))
                self._server.window_show_message(types.ShowMessageParams(types.MessageType.Error, str(error)))
            return None
        if settings.excludes(path, with_folders=True):
            return None
        folders = (to_fs_path(uri) for uri in self._server.workspace.folders)
        roots = (
            Path(os.path.realpath(each)) for each in (*folders, self._server.workspace.root_path) if each
        )
        opened = next((root for root in roots if root in path.parents), None)
        scope = find_scope(path.parent, opened) if buffer.is_on_disk else Scope.alone(path)
        return Target(path, scope, settings.selection_for(path))

    def _log(self, problem: SourceError) -> None:
        self._server.window_log_message(types.LogMessageParams(types.MessageType.Log, str(problem)))

    def _uri(self, path: Path) -> str:
        return next((buffer.uri for buffer in self._buffers.values() if buffer.path == path), path.as_uri())

    def _position(self, lines: tuple[str, ...], line: int, column: int) -> types.Position:
        """From characters to the units that were agreed with the editor, by default UTF-16."""
        codec, size = _CODECS[self._server.workspace.position_encoding or "utf-16"]
        text = lines[line] if line < len(lines) else ""
        column += line == 0 and text.startswith("\ufeff")
        return types.Position(line, len(text[:column].encode(codec, "replace")) // size)

    def _text_edits(self, before: str, after: str) -> list[types.TextEdit]:
        """Whole lines. An editor that reads a file from disk drops its byte order mark."""
        if not any("".join(buffer.lines) == before for buffer in self._buffers.values()):
            before, after = before.removeprefix("\ufeff"), after.removeprefix("\ufeff")
        lines = tuple(split_lines(before))

        def start_of(line: int) -> types.Position:
            if line == len(lines) and not before.endswith(("\n", "\r")):
                return self._position(lines, line - 1, len(lines[-1]))
            return types.Position(line, 0)

        regions = differing_lines(before.encode().splitlines(True), after.encode().splitlines(True))
        return [
            types.TextEdit(types.Range(start_of(start), start_of(stop)), b"".join(new).decode())
            for start, stop, new in regions
        ]

    def _diagnostic(self, buffer: _Buffer, finding: Finding) -> types.Diagnostic:
        span = finding.span
        start = self._position(buffer.lines, span.line - 1, span.column - 1)
        end = self._position(buffer.lines, span.end_line - 1, span.end_column - 1)
        related = [
            types.DiagnosticRelatedInformation(
                types.Location(self._uri(each.path), _whole_line(1 if each.cell else each.line)), each.message
            )
            for each in finding.related
        ]
        return types.Diagnostic(
            range=types.Range(start, end),
            message=finding.message,
            severity=_SEVERITIES[finding.severity],
            code=finding.rule.code,
            source=PROGRAM,
            related_information=related,
        )


def _whole_line(line: int) -> types.Range:
    return types.Range(types.Position(line - 1, 0), types.Position(line, 0))


def _is_asked_for(kind: str, only: Iterable[types.CodeActionKind | str] | None) -> bool:
    asked = [each.value if isinstance(each, types.CodeActionKind) else each for each in only or ()]
    return not asked or any(f"{kind}.".startswith(f"{each}.") for each in asked)


def create_server() -> LanguageServer:
    # Whole texts, because pygls counts a form feed or U+2028 as a line end when it applies a partial change.
    server = LanguageServer(PROGRAM, __version__, text_document_sync_kind=types.TextDocumentSyncKind.Full)
    session = _Session(server)
    # pygls sets attributes on a handler, which a bound method does not take.
    server.feature(types.TEXT_DOCUMENT_DID_OPEN)(lambda params: session.open(params))
    server.feature(types.TEXT_DOCUMENT_DID_CHANGE)(lambda params: session.change(params))
    server.feature(types.TEXT_DOCUMENT_DID_SAVE)(lambda params: session.save(params))
    server.feature(types.TEXT_DOCUMENT_DID_CLOSE)(lambda params: session.close(params))
    kinds = types.CodeActionOptions(code_action_kinds=[_QUICK_FIX, FIX_ALL])

    @server.feature(types.TEXT_DOCUMENT_CODE_ACTION, kinds)
    async def code_actions(params: types.CodeActionParams) -> list[types.CodeAction]:
        return await session.code_actions(params)

    return server
