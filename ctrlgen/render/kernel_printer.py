"""Printing a kernel as C, over scalars or over lanes."""

import math
import re
from collections import defaultdict
from typing import NamedTuple

import casadi as ca
import numpy as np

from ctrlgen.calls import Routine
from ctrlgen.errors import SpecError
from ctrlgen.program.program import Buffer, Kernel, Machine, Place, Precision, Role
from ctrlgen.render.names import comment, identifier
from ctrlgen.render.schedule import Schedule, schedule
from ctrlgen.render.support import literal
from ctrlgen.symbolic import FUNCTIONS, INFIX, Node

CARRIED = "carried"  # the scratch buffer that takes values from one part of a long kernel to the next
_OWNERS = {Role.MEMORY: "m->", Role.SCRATCH: "w->"}
_LONGEST_INLINED = 44  # characters of an expression that is written where it is used
_FENCED_STATEMENTS = 24  # see FENCE in templates/core/body.c.jinja
_WORD = re.compile(r"\w+")
_SUM, _PRODUCT, _NEGATION, _ATOM = range(4)  # how tightly an expression binds


class PrintedKernel(NamedTuple):
    code: str
    slots: int  # of the buffer CARRIED, each as wide as the lanes
    routines: set[Routine]  # that it calls


class _Text(NamedTuple):
    code: str
    binding: int = _ATOM

    def within(self, binding: int) -> str:
        return self.code if self.binding >= binding else f"({self.code})"


def print_kernel(kernel: Kernel, machine: Machine) -> PrintedKernel:
    plan = schedule(kernel)
    bodies = [_PartPrinter(kernel, plan, number, machine.precision).lines() for number in range(len(plan.parts))]
    if machine.lanes == 1:
        bodies = [_fenced(body) for body in bodies]
    heading = f"/* {comment(kernel.doc)} */\n"
    routines = {node.routine for node in plan.nodes if node.routine}
    if len(bodies) == 1:
        return PrintedKernel(heading + _function(kernel, kernel.name, bodies[0], kernel.inline), 0, routines)
    names = [f"{kernel.name}_part{number + 1}" for number in range(len(bodies))]
    arguments = ", ".join(_signature(kernel))
    parts = [_function(kernel, name, body, inline=False) for name, body in zip(names, bodies, strict=True)]
    caller = _function(kernel, kernel.name, [f"{name}({arguments});" for name in names], inline=True)
    return PrintedKernel("\n".join([*parts, heading + caller]), max(plan.slots.values(), default=-1) + 1, routines)


def number(value: float, precision: Precision) -> str:
    """A C constant. Infinities, which only bounds and comparisons hold, become the largest finite number."""
    if math.isinf(value):
        return "REAL_MAX" if value > 0 else "-REAL_MAX"
    if not abs(value) <= float(np.finfo(precision).max):
        raise SpecError(f"The constant {value:g} arises, which {precision} cannot hold. Rescale the model or its cost.")
    return literal(value, precision)


def _fenced(body: list[str]) -> list[str]:
    if len(body) <= 2 * _FENCED_STATEMENTS:
        return body
    runs = [body[start : start + _FENCED_STATEMENTS] for start in range(0, len(body), _FENCED_STATEMENTS)]
    return [line for run in runs for line in (*run, "FENCE();")][:-1]


def _signature(kernel: Kernel) -> dict[str, str]:
    """Each argument's name and declaration."""
    written = {place.buffer for place, _ in kernel.writes}

    def declare(argument: Buffer) -> str:
        if not argument.shape:
            return f"{argument.type} {argument.name}"
        return f"{'' if argument in written else 'const '}{argument.type} *{argument.name}"

    workspace = {"m": "memory *m", "w": "scratch *w"} if kernel.on_workspace else {}
    return workspace | {argument.name: declare(argument) for argument in kernel.arguments}


def _function(kernel: Kernel, name: str, body: list[str], inline: bool) -> str:
    signature = _signature(kernel)
    mentioned = set(_WORD.findall("\n".join(body)))
    lines = [f"(void){argument};" for argument in signature if argument not in mentioned] + body
    head = f"{'INLINE' if inline else 'NOINLINE'} void {name}({', '.join(signature.values())})"
    return head + "\n{\n" + "".join(f"    {line}\n" for line in lines) + "}\n"


def _lvalue(place: Place) -> str:
    return _OWNERS.get(place.buffer.role, "") + place.buffer.name + "".join(f"[{index}]" for index in place.index)


def _load(place: Place) -> str:
    return f"lanes_load(&{_lvalue(place)})" if place.lanes else _lvalue(place)


class _PartPrinter:
    """The statements of one part. A value gets a variable only if it is used twice or its text is long."""

    def __init__(self, kernel: Kernel, plan: Schedule, part: int, precision: Precision) -> None:
        self.kernel, self.plan, self.precision = kernel, plan, precision
        self.order = plan.parts[part]
        self.is_last = part == len(plan.parts) - 1
        self.statements: list[str] = []
        self.texts: dict[int, _Text] = {}
        self.waves: dict[int, dict[int, int]] = defaultdict(dict)  # angle -> its sine and cosine nodes
        self.results: dict[Node, list[int]] = defaultdict(list)  # a call's first result -> those that this part needs
        for index in self.order:
            if plan.nodes[index].routine:
                self.results[plan.nodes[index]._replace(value=0)].append(index)
            if plan.nodes[index].op in (ca.OP_SIN, ca.OP_COS):
                self.waves[plan.nodes[index].operands[0]][plan.nodes[index].op] = index

    def lines(self) -> list[str]:
        destinations: dict[int, list[Place]] = defaultdict(list)
        for (place, _), index in zip(self.kernel.writes, self.plan.outputs, strict=True):
            destinations[index].append(place)
        reads = [index for index in self.order if not self.plan.nodes[index].operands]
        for index in reads:  # of buffers that the kernel also writes
            self._operand(index, named=True)
        for index in self.order:
            if index not in self.texts:
                self._compute(index)
            carried = [self._slot(index)] if index in self.plan.slots else []
            for place in destinations[index] + carried:
                self._store(place, index)
        if self.is_last:
            scheduled = {index for part in self.plan.parts for index in part}
            for index, places in destinations.items():
                for place in [] if index in scheduled else places:
                    self._store(place, index)
        return self.statements

    def _slot(self, index: int) -> Place:
        return Place(Buffer(CARRIED, Role.SCRATCH), (self.plan.slots[index], 0), self.plan.varies[index])

    def _type(self, index: int) -> str:
        return "lanes" if self.plan.varies[index] else "real"

    def _name(self, index: int, code: str, stem: str = "t") -> _Text:
        self.statements.append(f"const {self._type(index)} {stem}{index} = {code};")
        return _Text(f"{stem}{index}")

    def _operand(self, index: int, named: bool = False) -> _Text:
        if index not in self.texts:
            node = self.plan.nodes[index]
            if node.op == ca.OP_CONST:
                code = number(node.value, self.precision)
                return _Text(code, _NEGATION if code.startswith("-") else _ATOM)
            if node.op == ca.OP_INPUT and (named or index not in self.plan.slots):
                symbol, place = self.kernel.reads[int(node.value)]
                stem = identifier(symbol.name()).lower() + "_v"
            else:
                place, stem = self._slot(index), "t"
            is_reused = named or self.plan.users[index] > 1
            self.texts[index] = self._name(index, _load(place), stem) if is_reused else _Text(_load(place))
        return self.texts[index]

    def _as_lanes(self, index: int, lanes: bool) -> str:
        code = self._operand(index).code
        return f"lanes_all({code})" if lanes and not self.plan.varies[index] else code

    def _store(self, place: Place, index: int) -> None:
        value = self._as_lanes(index, place.lanes)
        code = f"lanes_store(&{_lvalue(place)}, {value});" if place.lanes else f"{_lvalue(place)} = {value};"
        self.statements.append(code)

    def _compute(self, index: int) -> None:
        node = self.plan.nodes[index]
        if node.routine:
            self._call(node.routine, self.results[node._replace(value=0)])
            return
        if node.op in (ca.OP_SIN, ca.OP_COS) and len(pair := self.waves[node.operands[0]]) == 2:
            sine, cosine, kind = pair[ca.OP_SIN], pair[ca.OP_COS], self._type(index)
            angle = self._operand(node.operands[0]).code
            self.statements += [f"{kind} sin{sine}, cos{cosine};", f"{kind}_sincos({angle}, &sin{sine}, &cos{cosine});"]
            self.texts.update({sine: _Text(f"sin{sine}"), cosine: _Text(f"cos{cosine}")})
            return
        text = self._expression(index)
        if index in self.plan.pinned:
            text = _Text(f"{self._type(index)}_pin({text.code})")
        fits = node.op in (ca.OP_MUL, ca.OP_NEG) if self.kernel.in_read_order else len(text.code) <= _LONGEST_INLINED
        is_inlined = fits and self.plan.users[index] == 1 and index not in self.plan.slots
        self.texts[index] = text if is_inlined else self._name(index, text.code)

    def _call(self, routine: Routine, results: list[int]) -> None:
        """In a block of its own, so that all calls share the stack for their arrays."""
        nodes, kind, varies = self.plan.nodes, self._type(results[0]), self.plan.varies[results[0]]
        given = ", ".join(self._as_lanes(operand, varies) for operand in nodes[results[0]].operands)
        self.statements += [
            f"{kind} {', '.join(f't{index}' for index in results)};",
            "{",
            f"    const {kind} call_given[] = {{{given}}};",
            f"    {kind} call_found[{routine.function.nnz_out()}];",
            f"    {routine.name}{'_across' if varies else ''}(call_given, call_found);",
            *(f"    t{index} = call_found[{int(nodes[index].value)}];" for index in results),
            "}",
        ]
        self.texts.update({index: _Text(f"t{index}") for index in results})

    def _expression(self, index: int) -> _Text:
        node = self.plan.nodes[index]
        if node.op in FUNCTIONS:
            order = list(node.operands)
            if node.op in (ca.OP_FMIN, ca.OP_FMAX):
                # A NaN survives in the second argument only. It must not turn into a limit, so limits go first.
                order.sort(key=lambda operand: self.plan.depths[operand])
            arguments = ", ".join(self._as_lanes(operand, self.plan.varies[index]) for operand in order)
            return _Text(f"{self._type(index)}_{FUNCTIONS[node.op]}({arguments})")
        first = self._operand(node.operands[0])
        if node.op in INFIX:
            binding = _SUM if node.op in (ca.OP_ADD, ca.OP_SUB) else _PRODUCT
            second = self._operand(node.operands[1])
            return _Text(f"{first.within(binding)} {INFIX[node.op]} {second.within(binding + 1)}", binding)
        if node.op == ca.OP_NEG:
            return _Text(f"-{first.within(_ATOM)}", _NEGATION)
        if node.op == ca.OP_SQ:
            base = first if first.code.isidentifier() else self._name(node.operands[0], first.code)
            self.texts[node.operands[0]] = base
            return _Text(f"{base.code} * {base.code}", _PRODUCT)
        lead = f"{number(2, self.precision)} *" if node.op == ca.OP_TWICE else f"{number(1, self.precision)} /"
        return _Text(f"{lead} {first.within(_NEGATION)}", _PRODUCT)
