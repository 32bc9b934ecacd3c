"""Expressions of the epilogue language, and their text."""

import itertools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field

ADD, SUBTRACT, MULTIPLY, DIVIDE, NEGATE = "{} + {}", "{} - {}", "{} * {}", "{} / {}", "-{}"

_serials = itertools.count()


@dataclass(frozen=True, eq=False)
class Term:
    """Made by `term`, so equal expressions are one object."""

    form: str
    """Text with a {} for each operand."""
    operands: tuple["Term", ...]
    number: float | None = None
    serial: int = field(default_factory=lambda: next(_serials))

    def __add__(self, other: "Operand") -> "Term":
        return term(ADD, self, other)

    def __sub__(self, other: "Operand") -> "Term":
        return term(SUBTRACT, self, other)

    def __mul__(self, other: "Operand") -> "Term":
        factor = as_term(other)
        return self if factor.number == 1 and isinstance(factor.number, int) else term(MULTIPLY, self, factor)

    def __truediv__(self, other: "Operand") -> "Term":
        return term(DIVIDE, self, other)

    def __neg__(self) -> "Term":
        return term(NEGATE, self)

    def __and__(self, other: "Operand") -> "Term":
        return infix(self, "&", other)

    def __or__(self, other: "Operand") -> "Term":
        return infix(self, "|", other)


Operand = Term | float

_known: weakref.WeakValueDictionary[tuple[str, tuple[int, ...]], Term] = weakref.WeakValueDictionary()


def as_term(operand: Operand) -> Term:
    if isinstance(operand, Term):
        return operand
    # An input may be named inf or nan.
    text = "(1e999 - 1e999)" if operand != operand else repr(operand).replace("inf", "1e999")
    form = f"({text})" if text.startswith("-") else text
    return _known.setdefault((form, ()), Term(form, (), operand))


def term(form: str, *operands: Operand) -> Term:
    terms = tuple(as_term(operand) for operand in operands)
    return _known.setdefault((form, tuple(operand.serial for operand in terms)), Term(form, terms))


def call(function: str, *operands: Operand) -> Term:
    return term(f"{function}({', '.join('{}' for _ in operands)})", *operands)


def infix(x: Operand, symbol: str, y: Operand) -> Term:
    return term(f"{{}} {symbol} {{}}", x, y)


def where(condition: Operand, x: Operand, y: Operand) -> Term:
    return call("where", condition, x, y)


def cast(operand: Operand, type_name: str) -> Term:
    form = f"cast({{}}, {type_name})"
    return operand if isinstance(operand, Term) and operand.form == form else term(form, operand)


def statements(outputs: Sequence[Term], prefix: str = "t") -> tuple[list[str], list[str]]:
    """One statement for each operation, in an order that depends on the expressions alone; and the outputs' names."""
    names: dict[Term, str] = {}
    lines: list[str] = []
    stack = list(reversed(outputs))
    while stack:
        top = stack[-1]
        if waiting := [operand for operand in top.operands if operand not in names]:
            stack += reversed(waiting)
        elif stack.pop() not in names:
            names[top] = f"{prefix}{len(lines)}" if top.operands else top.form
            if top.operands:
                lines.append(f"{names[top]} = {top.form.format(*(names[operand] for operand in top.operands))}")
    return lines, [names[output] for output in outputs]


def program_text(outputs: Sequence[Term]) -> str:
    lines, names = statements(outputs)
    # Two outputs may be one expression, and each needs a name of its own.
    lines += [f"D{i} = {name}" for i, name in enumerate(names)]
    return "; ".join([*lines, f"return {', '.join(f'D{i}' for i in range(len(outputs)))}"])
