"""Ties the machine to the code that evaluates each kind of node."""

from __future__ import annotations

import ast

from autograd_fix.analysis import limits
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.outline import Mark
from autograd_fix.analysis.index.source_files import Module, Unit
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python import assignments, calls, classes, functions, lineage, names, unresolved
from autograd_fix.analysis.python.expressions import EVALUATORS
from autograd_fix.analysis.python.statements import EXECUTORS
from autograd_fix.analysis.state.machine import Context, Machine, Plan
from autograd_fix.analysis.state.tape import Write
from autograd_fix.analysis.state.tensors import Data
from autograd_fix.analysis.state.values import Arguments, Class, Const, Instance, Scalar, Value

_SETTLED = frozenset({Data, Instance, Const, Scalar})
"""Most names hold one of these in a local variable, and need neither a search nor narrowing."""


class Interpreter(Machine):
    def __init__(self, context: Context, plan: Plan, module: Module) -> None:
        super().__init__(context, plan, module)
        self._credited: set[ast.stmt] = set()

    def evaluate(self, node: ast.expr) -> Value:
        if type(node) is ast.Name:
            value = self.stack.frame.variables.get(node.id)
            return value if type(value) in _SETTLED and value else names.load(self, node)
        evaluator = EVALUATORS.get(type(node))
        return self.lost() if evaluator is None else evaluator(self, node)

    def execute(self, block: list[ast.stmt]) -> None:
        frame, budget = self.stack.frame, self.budget
        for statement in block:
            if not self.paths.running:
                return
            if frame.is_own and statement not in self._credited:
                if statement is self.plan.tail and not any(map(_may_matter, self.tape.writes)):
                    self.paths.stop()
                    return
                self._credited.add(statement)
                if (
                    isinstance(statement, syntax.LOOPS)
                    and self.plan.trains
                    and frame.module.outline.has(statement, Mark.BACKWARD)
                ):
                    budget.renew_calls()
                budget.grant(limits.OWN_STATEMENT_CREDIT)
            elif frame.is_optional and budget.left < 0:
                self._abandon()
                return
            budget.spend(limits.STATEMENT_WORK)
            executor = EXECUTORS.get(type(statement))
            if executor is not None:
                frame.statement = statement
                executor(self, statement)

    def _abandon(self) -> None:
        """Return at once from a call that the budget no longer covers. What it holds may go anywhere."""
        frame = self.frame
        if not frame.is_abandoned:
            if isinstance(frame.first_argument, Instance) and self.mode.constructing:
                frame.first_argument.is_lost = True
            frame.is_abandoned = True
            self.stack.note_exhausted(frame)
            if frame.function is not None:
                self.stack.note_skipped(frame.function, frame.variables.values())
            with self.paths.only(frame.live):
                unresolved.give_up(self, Arguments(list(frame.variables.values())))
        frame.returns.append((self.paths.stop(), self.remembered(frame, self.lost)))

    def call(self, callee: Value, arguments: Arguments, node: Located) -> Value:
        return calls.call(self, callee, arguments, node)

    def attribute(self, owner: Value, name: str, node: Located) -> Value:
        return calls.attribute(self, owner, name, node)

    def assign(self, target: ast.expr, value: Value) -> None:
        assignments.assign(self, target, value)

    def build(self, instance: Instance) -> None:
        classes.build(self, instance)

    def guess_call(self, method: Unit, arguments: Arguments, node: Located) -> None:
        cls = names.definition(self, method.module, method.classes[-1])
        if self.mode.guessing or method.function is None or not isinstance(cls, Class):
            return
        with self.mode.scope(guessing=True):
            instance = classes.instantiate(self, cls, Arguments(more_keywords=self.fresh()), node)
            function = lineage.function_of(self, cls, method.function)
            functions.call(self, function, arguments.after(instance), node, needed=True)


def _may_matter(write: Write) -> bool:
    """Whether what follows can bear on it: it may be ours, or it has spoilt something."""
    return (
        not write.intended
        or write.has_spoilt
        or bool(write.target.storage.passed_to or write.target.storage.returned_by)
    )
