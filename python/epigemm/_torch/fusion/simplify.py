"""Folds decomposed activations back into single operations, which cost the kernel about a third as much."""

import itertools
import math
from collections.abc import Iterator

from numpy.polynomial import Polynomial

from ..._expression.terms import ADD, DIVIDE, MULTIPLY, NEGATE, Term, call

_DEPTH = 5
_TANH_SCALE = math.sqrt(2 / math.pi)

# An activation is scale * x * (1 + function(polynomial of x)).
_GELUS = {
    "erf({})": ("gelu", [0, math.sqrt(0.5)]),
    "tanh({})": ("gelu_tanh", [0, _TANH_SCALE, 0, 0.044715 * _TANH_SCALE]),
}


def _polynomial(value: Term, x: Term, depth: int = _DEPTH) -> Polynomial | None:
    if value is x:
        return Polynomial([0, 1])
    if value.number is not None:
        return Polynomial([float(value.number)]) if abs(value.number) < 1e6 else None
    if depth == 0 or value.form not in (ADD, MULTIPLY, DIVIDE):
        return None
    left, right = (_polynomial(operand, x, depth - 1) for operand in value.operands)
    if left is None or right is None:
        return None
    if value.form == DIVIDE:
        return left / right.coef[0] if right.degree() == 0 and right.coef[0] else None
    return left + right if value.form == ADD else left * right


def _is_polynomial(value: Term, x: Term, coefficients: list[float]) -> bool:
    found = _polynomial(value, x)
    if found is None or len(found.coef) != len(coefficients):
        return False
    return all(math.isclose(got, wanted, rel_tol=1e-6) for got, wanted in zip(found.coef, coefficients, strict=True))


def _less_one(value: Term) -> Term | None:
    """y, if the value is 1 + y."""
    pairs = itertools.permutations(value.operands) if value.form == ADD else ()
    return next((y for one, y in pairs if one.number == 1), None)


def _three_factors(value: Term) -> Iterator[tuple[Term, ...]]:
    for inner, outer in itertools.permutations(value.operands):
        if inner.form == MULTIPLY:
            yield from itertools.permutations((*inner.operands, outer))


def _fold_product(value: Term) -> Term:
    for x, gate in itertools.permutations(value.operands):
        if gate is call("sigmoid", x):
            return call("silu", x)
    for half, x, gate in _three_factors(value):
        curve = _less_one(gate)
        if half.number == 0.5 and curve is not None and curve.form in _GELUS:
            name, coefficients = _GELUS[curve.form]
            if _is_polynomial(curve.operands[0], x, coefficients):
                return call(name, x)
    return value


def _fold_quotient(value: Term) -> Term:
    numerator, denominator = value.operands
    power = _less_one(denominator)
    if power is None or power.form != "exp({})" or power.operands[0].form != NEGATE:
        return value
    x = power.operands[0].operands[0]
    return call("silu", x) if numerator is x else call("sigmoid", x) if numerator.number == 1 else value


def simplify(value: Term) -> Term:
    """Looks at the outermost operation only; its operands have been simplified before."""
    return _fold_product(value) if value.form == MULTIPLY else _fold_quotient(value) if value.form == DIVIDE else value
