"""Ties the machine to the code that evaluates each kind of node."""

from __future__ import annotations

import ast

from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.source_files import Module, Unit
from autograd_fix.analysis.python import assignments, calls, classes, functions, names
from autograd_fix.analysis.python.expressions import EVALUATORS
from autograd_fix.analysis.python.statements import EXECUTORS
from autograd_fix.analysis.state.frames import Located
from autograd_fix.analysis.state.guards import TooComplexError
from autograd_fix.analysis.state.machine import Context, Machine, Plan
from autograd_fix.analysis.state.values import Arguments, Class, Function, Instance, Value

_HARD_LIMIT = 3000
"""Calls that must be followed may overrun the budget, but not without end."""
_GUARD_WORK_PER_BUDGET = 2
_GUARD_WORK_PER_STATEMENT = 4


class Interpreter(Machine):
    def __init__(self, context: Context, plan: Plan, module: Module) -> None:
        super().__init__(context, plan, module)
        self.guards.allowed_work = _GUARD_WORK_PER_BUDGET * plan.budget

    def evaluate(self, node: ast.expr) -> Value:
        evaluator = EVALUATORS.get(type(node))
        return self.lost() if evaluator is None else evaluator(self, node)

    def execute(self, block: list[ast.stmt]) -> None:
        frame = self.frame
        for statement in block:
            if not self.path:
                return
            self.guards.allowed_work += _GUARD_WORK_PER_STATEMENT
            self.steps += frame.depth > 1 or len(self.loops) > 2
            if self.steps > _HARD_LIMIT + self.plan.budget:
                raise TooComplexError
            if self.constructing and not self.plan.allowance and _only_initialises(frame.module, statement):
                continue
            executor = EXECUTORS.get(type(statement))
            if executor is not None:
                frame.statement = statement
                executor(self, statement)

    def call(self, callee: Value, arguments: Arguments, node: Located) -> Value:
        return calls.call(self, callee, arguments, node)

    def attribute(self, owner: Value, name: str, node: Located) -> Value:
        return calls.attribute(self, owner, name, node)

    def assign(self, target: ast.expr, value: Value) -> None:
        assignments.assign(self, target, value)

    def may_reach_hot(self, instance: Instance, method: Function) -> bool:
        return classes.may_reach_hot(self, instance, method)

    def guess_call(self, method: Unit, arguments: Arguments, node: Located) -> None:
        cls = names.definition(self, method.module, method.classes[-1])
        if self.guessing or method.function is None or not isinstance(cls, Class):
            return
        self.guessing += 1
        instance = classes.instantiate(self, cls, Arguments(more_keywords=self.fresh()), node)
        function = classes.function_of(self, cls, method.function)
        functions.call(self, function, arguments.after(instance), node, needed=True)
        self.guessing -= 1


def _only_initialises(module: Module, statement: ast.stmt) -> bool:
    """A constructor's loop over its modules, to set their weights. It builds nothing."""
    if not isinstance(statement, ast.For) or not syntax.last_name(statement.iter).endswith("modules"):
        return False
    return not any(
        word in module.text_of(statement) for word in ("hook", "inplace", "setattr", "requires_grad")
    )
