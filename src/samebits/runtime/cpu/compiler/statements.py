"""Translates statements. Each assignment gives a variable a new type, and types meet where ways do."""

import ast
import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from numba import types

from samebits.runtime.cpu.compiler import arrays
from samebits.runtime.cpu.compiler.expressions import OPERATORS, Expressions
from samebits.runtime.cpu.compiler.numba_parts import CONTEXT
from samebits.runtime.cpu.compiler.operators import apply, truth
from samebits.runtime.cpu.compiler.ownership import retain
from samebits.runtime.cpu.compiler.syntax import assigned_in
from samebits.runtime.cpu.compiler.values import (
    INTP,
    Array,
    KernelError,
    Numbered,
    Range,
    Value,
    arrive,
    common_kind,
    converted,
    from_llvm,
    kind_of,
    merged,
    new_phi,
)

Widenings = dict[tuple[ast.AST, str], Any]
"""The types that loops turned out to need for their variables."""


class Widened(Exception):
    """A loop gave a variable a wider type than it came with, so the translation must begin again."""


class _Way(NamedTuple):
    """A block that is still open, and the variables at its end."""

    block: Any
    variables: dict[str, Any]


class _Exits(NamedTuple):
    breaks: list[_Way]
    continues: list[_Way]


class Statements(Expressions):
    def __init__(self, function: FunctionType, builder: Any, call: Any, widenings: Widenings) -> None:
        super().__init__(function, builder, call)
        self.returns: list[tuple[Any, Any]] = []
        self.is_reached = True
        self._widenings, self._file = widenings, function.__code__.co_filename
        self._loops: list[_Exits] = []

    def run(self, body: Sequence[ast.stmt]) -> None:
        for statement in body:
            try:
                if self.is_reached:
                    self.visit(statement)
            except Exception as error:
                if not hasattr(statement, "body") or self._file not in str(getattr(error, "__notes__", "")):
                    error.add_note(f"in {self._file}, line {statement.lineno}")
                raise

    def _leave(self) -> list[_Way]:
        was_reached, self.is_reached = self.is_reached, False
        return [_Way(self.builder.block, self.variables)] * was_reached

    def _resume(self, block: Any, variables: dict[str, Any]) -> None:
        self.builder.position_at_end(block)
        self.variables, self.is_reached = dict(variables), True

    def _jump(self, ways: list[_Way], block: Any) -> None:
        for way in ways:
            self.builder.position_at_end(way.block)
            self.builder.branch(block)
        self.builder.position_at_end(block)

    def _join(self, ways: list[_Way]) -> None:
        """A variable goes on only if every way has it, in types that meet."""
        if len(ways) < 2:
            for way in ways:
                self._resume(*way)
            return
        self._jump(ways, self.builder.append_basic_block())
        self._resume(self.builder.block, {})
        for name in ways[0].variables:
            with contextlib.suppress(KeyError, KernelError):
                self.variables[name] = merged(self.builder, [(block, each[name]) for block, each in ways])

    def _fork(self, condition: Any) -> list[_Way]:
        """Goes on where it holds, and returns the other way. What is known leaves just one of them."""
        condition = truth(self.builder, condition)
        if not isinstance(condition, Value):
            return [] if condition else self._leave()
        holds, fails = (
            self.builder.append_basic_block(),
            _Way(self.builder.append_basic_block(), self.variables),
        )
        self.builder.cbranch(condition.llvm, holds, fails.block)
        self._resume(holds, self.variables)
        return [fails]

    def Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def Return(self, node: ast.Return) -> None:
        value = node.value and self.visit(node.value)
        self.returns += [(way.block, value) for way in self._leave()]

    def Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self._assign(target, value)

    def AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self._assign(node.target, self.visit(node.value))

    def AugAssign(self, node: ast.AugAssign) -> None:
        function, target = OPERATORS[type(node.op)], node.target
        if isinstance(target, ast.Subscript):
            array, index = self.visit(target.value), self.visit(target.slice)
            self._put(
                array, index, apply(self.builder, function, self.item(array, index), self.visit(node.value))
            )
        else:
            self._assign(target, apply(self.builder, function, self.visit(target), self.visit(node.value)))

    def _put(self, array: Array, index: Any, value: Any) -> None:
        arrays.put(self.builder, array, index if isinstance(index, tuple) else (index,), value)

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.variables[target.id] = value
        elif isinstance(target, ast.Subscript):
            self._put(self.visit(target.value), self.visit(target.slice), value)
        elif isinstance(target, ast.Tuple):
            if isinstance(value, Array):
                value = [self.item(value, row) for row in range(len(target.elts))]
            for each, member in zip(target.elts, value, strict=True):
                self._assign(each, member)
        else:
            raise KernelError(f"kernels cannot assign to {type(target).__name__}")

    def If(self, node: ast.If) -> None:
        otherwise = self._fork(self.visit(node.test))
        self.run(node.body)
        ways = self._leave()
        self._join(otherwise)
        self.run(node.orelse)
        self._join(ways + self._leave())

    def Break(self, _: ast.Break) -> None:
        self._loops[-1].breaks.extend(self._leave())

    def Continue(self, _: ast.Continue) -> None:
        self._loops[-1].continues.extend(self._leave())

    def While(self, node: ast.While) -> None:
        self._loop(node, assigned_in(node), lambda: self._fork(self.visit(node.test)), lambda: None)

    def For(self, node: ast.For) -> None:
        items = self.visit(node.iter)
        if is_numbered := isinstance(items, Numbered):
            (items,) = items
        if isinstance(items, Array):
            self._count(
                node, Range(0, self.call(len, items)), functools.partial(self.item, items), is_numbered
            )
        elif isinstance(items, Range):
            self._count(node, items, lambda number: number, is_numbered)
        else:
            self._unroll(node, items, is_numbered)

    def _unroll(self, node: ast.For, items: tuple[Any, ...], is_numbered: bool) -> None:
        breaks: list[_Way] = []
        for place, item in enumerate(items):
            if self.is_reached:
                self._assign(node.target, (place, item) if is_numbered else item)
                breaks += self._turn(node)
        self._join(breaks + self._leave())

    def _count(self, node: ast.For, steps: Range, item_at: Callable[[Value], Any], is_numbered: bool) -> None:
        """A step that is not known must be positive."""
        is_unsigned = kind_of(steps.start) is kind_of(steps.stop) is types.uint64
        builder, kind = self.builder, types.uint64 if is_unsigned else types.int64
        if isinstance(steps.step, Value):
            with builder.if_then(apply(builder, operator.le, steps.step, 0).llvm, likely=False):
                CONTEXT.call_conv.return_user_exc(builder, ValueError, ("a kernel's step must be positive",))
        is_before = operator.lt if isinstance(steps.step, Value) or steps.step > 0 else operator.gt
        start, stop, step = (converted(builder, each, kind) for each in steps)
        number, place = (f"{name} of loop {len(self._loops)}" for name in ("number", "place"))
        counters = {number: (start, step.llvm), **({place: (0, INTP(1))} if is_numbered else {})}
        self.variables |= {name: first for name, (first, _) in counters.items()}

        def begin() -> list[_Way]:
            done = self._fork(apply(builder, is_before, self.variables[number], stop))
            item = item_at(self.variables[number])
            self._assign(node.target, (self.variables[place], item) if is_numbered else item)
            return done

        def advance() -> None:
            for name, (_, more) in counters.items():
                counter = self.variables[name]
                flags = ["nsw" if counter.kind.signed else "nuw"]
                self.variables[name] = Value(counter.kind, builder.add(counter.llvm, more, flags=flags))

        self._loop(node, (*assigned_in(node), *counters), begin, advance)
        for name in counters:
            self.variables.pop(name, None)

    def _turn(self, node: ast.For | ast.While) -> list[_Way]:
        """Goes on where the next turn would begin, and returns the ways that break out."""
        if node.orelse:
            raise KernelError("loops have no else here")
        self._loops.append(exits := _Exits([], []))
        self.run(node.body)
        self._loops.pop()
        self._join(exits.continues + self._leave())
        return exits.breaks

    def _loop(
        self, node: ast.For | ast.While, names: Sequence[str], begin: Callable[[], list[_Way]], advance: Any
    ) -> None:
        builder, (entry,), holders = self.builder, self._leave(), len(self.holders.slots)
        head, body = builder.append_basic_block(), builder.append_basic_block()
        self._jump([entry], head)
        kinds = {
            name: self._widenings.get((node, name)) or kind_of(entry.variables[name])
            for name in names
            if name in entry.variables and self._widenings.get((node, name), True)
        }
        phis = {name: new_phi(builder, kind) for name, kind in kinds.items()}
        carried = {name: from_llvm(builder, kinds[name], phi) for name, phi in phis.items()}
        self._resume(
            body, {name: each for name, each in entry.variables.items() if name not in names} | carried
        )
        done = begin() + self._turn(node)
        if self.is_reached:
            advance()
        back = self._leave()
        self._check_kinds(node, kinds, back)
        self._jump(back, head)
        if len(self.holders.slots) > holders:
            retain(builder, tuple(carried.values()))
            self.holders.hold(builder, tuple(carried.values()))
        builder.branch(body)
        for block, variables in entry, *back:
            for name, phi in phis.items():
                arrive(phi, kinds[name], block, variables[name])
        self._join(done)

    def _check_kinds(self, node: ast.AST, kinds: dict[str, Any], back: list[_Way]) -> None:
        """None stands for a variable that no type holds, and that the loop therefore cannot carry."""
        for _, variables in back:
            common = {
                name: common_kind([kind, kind_of(variables[name])]) if name in variables else None
                for name, kind in kinds.items()
            }
            if changes := {(node, name): each for name, each in common.items() if each is not kinds[name]}:
                self._widenings |= changes
                raise Widened
