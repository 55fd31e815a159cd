"""Training loops: a backward is suspect if it reaches a forward from before a step of that model.

A model's call saves its weights, and a step writes them. Models are opened only where an optimizer owns a
part of one, or where its `forward` keeps something for the next call.
"""

from __future__ import annotations

import ast
from functools import partial
from typing import NamedTuple

from autograd_fix import facts
from autograd_fix.analysis import limits
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.index.source_files import Definition, Unit
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.suspect.calls import Follower
from autograd_fix.analysis.suspect.inlining import Arguments
from autograd_fix.analysis.suspect.scopes import Class, Function
from autograd_fix.analysis.suspect.suspicion import Suspicion
from autograd_fix.analysis.suspect.values import (
    ANY_ITEM,
    NOTHING,
    Event,
    Role,
    Save,
    Thing,
    Value,
    one,
    union,
)
from autograd_fix.findings import Doubt
from autograd_fix.rules import Rule


class Walked(NamedTuple):
    suspicions: list[Suspicion]
    called: set[ast.AST]
    is_whole: bool
    """It builds the optimizers that it steps, so that a caller can add nothing."""


def suspicions(program: Program, unit: Unit) -> Walked:
    walk = _Training(program, unit)
    if unit.function is None:
        walk.run_body(unit.body)
    else:
        call = partial(walk.follow, walk.root(unit), Arguments(more=NOTHING), unit.function)
        # A training step is presumably called in a loop, where its object may carry a graph along.
        is_a_step = unit.classes and unit.function.name != "__init__"
        walk.repeat(unit.function, (3,) if is_a_step else (), lambda _: call() is not None)
    is_whole = (
        bool(walk.stepped_at) and not unit.classes and not any(each.is_presumed for each in walk.stepped_at)
    )
    return Walked(list(walk.found.values()), walk.followed, is_whole)


class _Training(Follower):
    DEPTH, REPETITIONS = limits.TRAINING_HELPER_DEPTH, (3, 2)  # a graph can take three iterations to go stale

    def __init__(self, program: Program, unit: Unit) -> None:
        super().__init__(program, unit.module)
        self.found: dict[tuple[ast.AST, ast.AST], Suspicion] = {}
        self._cleared: set[Thing] = set()
        """What `zero_grad` was called on."""
        self._since_step: list[int] = []
        """The saves that each backward reached, of those since the last step or group of steps."""
        self._has_stepped = False
        self._opened: set[Thing] = set()
        self._optimised: set[Thing] = set()
        self._reached: set[Thing] = set()
        """The models that a backward has given a gradient, without which a step leaves them alone."""
        self.stepped_at: dict[Event, tuple[int, int]] = {}
        """For each step, the number of saves before it, and those that it wrote."""

    def leads_on(self, function: Function) -> bool:
        return self.program.training.includes(function.module, function.node)

    def run_op(self, name: str, op: facts.Op, arguments: Arguments, node: Located) -> Value:
        form, first = op.forms[-1], arguments.get(0, "input") or NOTHING
        is_view = op.aliasing != "fresh"
        result = Value(first.things) if is_view and op.aliasing != "detach" else self.unknown()
        cuts = op.aliasing == "detach" or not form.differentiable_outputs or (op.dtype or "f")[0] in "biu"
        if form.returns == "number" or (cuts and op.dtype != "bfloat16"):
            return result
        graph = self.graph_of(arguments)
        weights = union(value for value, _ in arguments.everything()).each(Role.PARAMETERS)
        if weights and self.is_recording and not is_view and any(each.saves for each in op.forms):
            graph = graph._replace(saves=graph.saves | self.save(frozenset(weights), node, graph.saves).bit)
        return union([result, first.graph() if op.writes else NOTHING, graph])

    def run_model(self, model: Thing, arguments: Arguments, node: ast.Call, is_method: bool) -> Value:
        forward = self.scopes.method(model.meaning, "forward") if isinstance(model.meaning, Class) else None
        if forward and self.is_recording and (model in self._opened or self._keeps_state(model.meaning)):
            return self.follow(forward._replace(receiver=one(model)), arguments, node)
        graph, layer = self.graph_of(arguments), facts.layer(str(model.meaning))
        if (
            self.is_constructing
            or not self.is_recording
            or not arguments.everything()
            or self._is_for_effect(node)
        ):
            return self.unknown()
        if layer is not None and not layer.has_weights and not model.keys:
            return union([self.unknown(), graph])
        if is_method and not (
            model.is_model or (graph.saves and any(each.is_model for each in model.lineage()))
        ):
            # An environment, a replay buffer or a meter, unless it turns out to be trained.
            return union([self.unknown(), graph if graph.saves and not model.keys else NOTHING])
        save = self.save(frozenset({model}), node, graph.saves)
        save.op, save.is_presumed = ast.unparse(node.func), is_method or not (model.is_model or layer)
        return union([self.unknown(), graph, Value(saves=save.bit, has_gradient=True, is_shown=True)])

    def _is_for_effect(self, node: ast.Call) -> bool:
        return isinstance(self.statement, ast.Expr) and self.statement.value is node

    def _keeps_state(self, cls: object) -> bool:
        assert isinstance(cls, Class)
        forward = self.scopes.method(cls, "forward")
        used = forward and forward.module.vocabulary(forward.node)
        return bool(used and used.assigned)

    def intercept(self, owner: Value, name: str, arguments: Arguments, node: ast.Call) -> Value | None:
        is_the_projects = any(
            isinstance(each.meaning, Class) and self.scopes.method(each.meaning, name)
            for each in owner.things
        )
        if is_the_projects:
            return None
        if name in ("parameters", "named_parameters"):
            weights = Value(
                frozenset(map(self._weights_of, owner.each(Role.UNKNOWN, Role.INSTANCE, Role.LAYER)))
            )
            weights = union(
                [
                    weights,
                    *(
                        Value(frozenset(map(self._weights_of, self.item(one(each)).each())))
                        for each in owner.each(Role.CONTAINER)
                    ),
                ]
            )
            return self.container(
                {ANY_ITEM: weights if name == "parameters" else self.container({1: weights, 0: NOTHING})}
            )
        if name in ("backward", "manual_backward"):
            is_given = not owner.saves and bool(arguments.values)
            rest = Arguments(arguments.values[is_given:], arguments.keywords, arguments.more)
            self._backward(self.store.inside(arguments.values[0][0] if is_given else owner), rest, node)
        elif name == "step" and not (arguments.values and arguments.values[0][0].saves):
            given = arguments.get(0, "optimizer") or NOTHING
            for closure in given.each(Role.FUNCTION):
                self.call_value(one(closure), Arguments(), node)
            if self._is_for_effect(node) or owner.each(Role.OPTIMIZER):
                self._step(given if given.each(Role.OPTIMIZER, Role.UNKNOWN) else owner, node)
        elif name == "load_state_dict" and "assign" not in arguments.keywords:
            models = frozenset(owner.each(Role.UNKNOWN, Role.INSTANCE, Role.LAYER))
            saves = (save for save in self.saves if any(a.overlaps(b) for a in save.things for b in models))
            self.store.spoil(self.event(node), sum(save.bit for save in saves))
        elif name == "zero_grad":
            self._cleared.update(owner.things)
        elif name == "scale" and arguments.values:
            return arguments.values[0][0]
        elif name in ("train", "eval"):
            for each in owner.things:
                each.is_model = True
            return owner
        else:
            return None
        return NOTHING

    def _weights_of(self, model: Thing) -> Thing:
        model.is_model = True
        self._optimised.add(model)
        self._opened.update(list(model.lineage())[1:])
        weights = Thing(Role.PARAMETERS)
        weights.parent = model
        return weights

    def _saves_of(self, weights: frozenset[Thing]) -> int:
        """Those of the models that have these weights, of their parts, and of what holds them."""
        models = [each if each.meaning or each.parent is None else each.parent for each in weights]
        return sum(
            save.bit
            for save in self.saves
            if any(each.overlaps(model) for each in save.things for model in models)
        )

    def _backward(self, loss: Value, arguments: Arguments, node: ast.Call) -> None:
        reached = loss.saves
        self.events += 1
        if (inputs := arguments.get(3, "inputs")) is not None:
            wanted = self._saves_of(frozenset(self.store.inside(inputs).each(Role.PARAMETERS)))
            reached = sum(save.bit for save in self.saves_in(reached) if (save.bit | save.upstream) & wanted)
        spoilt = [
            (event, bits & reached)
            for event, bits in loss.spoilt
            if bits & reached and self._may_follow(event)
        ]
        stepped = [pair for pair in spoilt if not pair[0].frees]
        # Torch meets a freed graph first. A model that nothing trains may be frozen, and save nothing.
        freed = [
            (event, bits)
            for event, bits in spoilt
            if event.frees and (any(bits & other for _, other in stepped) or self._is_optimised(bits))
        ]
        for event, bits in sorted(
            freed or stepped, key=lambda pair: (pair[0].iteration, syntax.start(pair[0].place.node))
        ):
            self._report(event, self.saves_in(bits), reached, node, [step for step, _ in stepped])
        if self._has_stepped:
            self._since_step, self._has_stepped = [], False
        self._since_step.append(reached)
        for save in self.saves_in(reached):
            for model in save.things:
                self._reached.add(model)
        retains = arguments.get(1, "retain_graph") or arguments.get(2, "create_graph")
        if arguments.more is None and (retains is None or self.constant(retains) in (False, None)):
            event = self.event(node)
            event.frees = True
            self.store.spoil(event, self._of_models(reached))

    def _is_in_training(self, save: Save) -> bool:
        calls = {each.node for each in save.place.chain()}
        around = (each.node for each in self.loops if isinstance(each.node, syntax.LOOPS))
        return self.loop is None or any(syntax.contains(each, call) for each in around for call in calls)

    def _is_optimised(self, saves: int) -> bool:
        models = (each for save in self.saves_in(saves) for each in save.things)
        return any(each.overlaps(other) for each in models for other in self._optimised)

    def _of_models(self, reached: int) -> int:
        """Without the calls that only score a model's output, which are losses and have no weights."""
        saves = self.saves_in(reached)
        feeding = 0
        for save in saves:
            feeding |= save.upstream
        losses = (save for save in saves if save.upstream and not save.bit & feeding)
        return reached - sum(save.bit for save in losses if self._optimised.isdisjoint(save.things))

    def _may_follow(self, event: Event) -> bool:
        """Not if the two stand under opposite tests, in one iteration or under a setting."""
        return not any((text, not holds) in self.tests for text, holds in event.tests)

    def _step(self, optimizer: Value, node: ast.Call) -> None:
        known = optimizer.each(Role.OPTIMIZER)
        unknown = [each for each in optimizer.each(Role.UNKNOWN) if self._is_an_optimizer(each, node)]
        event, trained = self.event(node), 0
        for bits in self._since_step:
            trained |= bits
        if known:
            written = (
                self._saves_of(frozenset(weights for each in known for weights in each.owned))
                & self._trained()
            )
        elif unknown:
            event.is_presumed = True
            models = {each for save in self.saves_in(self._of_models(trained)) for each in save.things}
            written = sum(save.bit for save in self.saves if not models.isdisjoint(save.things))
        else:
            return
        self._has_stepped = True
        self.stepped_at[event] = len(self.saves), written
        self.store.spoil(event, written)

    def _trained(self) -> int:
        return sum(save.bit for save in self.saves if any(each in self._reached for each in save.things))

    def _is_an_optimizer(self, thing: Thing, node: ast.Call) -> bool:
        named = syntax.mentions(node, "opt", "Opt") and not syntax.mentions(node, "sched", "Sched")
        return thing in self._cleared or named

    def _report(
        self, event: Event, saves: list[Save], reached: int, node: ast.Call, steps: list[Event]
    ) -> None:
        # What is no known model, and ran only before the loop, has presumably prepared the data.
        saves = [save for save in saves if not save.is_presumed or self._is_in_training(save)]
        if not saves:
            return
        if event.is_presumed:
            # As in a sound GAN, the step was presumably for the model that has since been run again.
            count, written = self.stepped_at[event]
            stepped = {each for save in self.saves_in(written) for each in save.things}
            again = {
                each for save in self.saves_in(reached >> count << count) for each in save.things
            } & stepped
            if again - {each for save in saves for each in save.things}:
                return
        shared = len([1 for a, b in zip(event.loops, self.loops, strict=False) if a.node is b.node])
        is_carried = event.iteration[:shared] != self.iteration[:shared]
        rule = Rule.CARRIED_GRAPH if is_carried else Rule.FREED_GRAPH if event.frees else Rule.STALE_STEP
        doubt = Doubt.PARAMETERS if event.is_presumed else Doubt.MODEL
        if (
            is_carried
            and isinstance(event.loops[0].node, Definition)
            and event.iteration[0] != self.iteration[0]
        ):
            doubt = Doubt.LOOP
        suspicion = Suspicion(rule, doubt, event, saves, self.place(node))
        suspicion.steps = sorted({each.place for each in steps}, key=lambda place: syntax.start(place.node))
        self.found.setdefault((event.place.node, node), suspicion)
