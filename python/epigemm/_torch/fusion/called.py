"""A call of `gemm` whose epilogue is plain arithmetic, as a quantised layer's is, is a product like PyTorch's own."""

import ast
import functools
import operator
from collections.abc import Mapping
from typing import cast

from torch.fx import Node

from ..._arrays.types import type_name
from ..._call.options import Options
from ..._expression import terms
from ..._expression.terms import Term
from ..._problem import Declaration
from .domains import shape_of
from .explicit import explicit_call
from .nodes import Mark, Unsupported, has_elements, is_marked, value_of
from .products import Product, product_of

_FORMS = {ast.Add: terms.ADD, ast.Sub: terms.SUBTRACT, ast.Mult: terms.MULTIPLY, ast.Div: terms.DIVIDE}


def _value(expression: ast.expr, named: Mapping[str, Term]) -> Term:
    match expression:
        case ast.Name(name) if name in named:
            return named[name]
        case ast.Constant(int() | float() as number):
            return terms.as_term(number)
        case ast.BinOp(left, operation, right) if type(operation) in _FORMS:
            return terms.term(_FORMS[type(operation)], _value(left, named), _value(right, named))
        case ast.Call(ast.Name("cast"), [operand, ast.Name(dtype)], []):
            return terms.cast(_value(operand, named), dtype)
    raise Unsupported("the epilogue is more than arithmetic")


def _result(declaration: Declaration, accum: Term, *inputs: Term) -> Term:
    """The language has the syntax of Python."""
    named = {**dict(zip(declaration.tensors, inputs, strict=True)), "accum": accum}
    for statement in ast.parse(declaration.epilogue).body:
        match statement:
            case ast.Assign([ast.Name(name)], expression):
                result = named[name] = _value(expression, named)
            case ast.Expr(expression) | ast.Return(ast.expr() as expression):
                result = _value(expression, named)
            case _:
                raise Unsupported("the epilogue is more than arithmetic")
    return result


def _reads(value: Term, wanted: Term) -> bool:
    return value is wanted or any(_reads(operand, wanted) for operand in value.operands)


@functools.lru_cache(maxsize=256)
def _is_arithmetic(declaration: Declaration) -> bool:
    if len(declaration.b) > 1 or declaration.grouped or declaration.summed or declaration.scalars:
        return False
    accum, *inputs = map(terms.term, ("accum", *declaration.tensors))
    try:
        return _reads(_result(declaration, accum, *inputs), accum)
    except (Unsupported, SyntaxError):
        return False


def _called_product(node: Node) -> Product | None:
    call = explicit_call(node)
    if call is None or is_marked(node, Mark.DECIDED) or len(call.problem.outputs) > 1 or len(call.nodes) > 1:
        return None
    declaration, (result,) = call.problem.declaration, call.nodes
    if not _is_arithmetic(declaration) or not all(map(has_elements, node.all_input_nodes)):
        return None
    inputs = dict(zip(call.problem.inputs, cast(list[Node], node.args[0]), strict=True))
    a, b = inputs.pop("a"), inputs.pop("b")
    if len(shape_of(a)) < 2 or len(shape_of(b)) != 2:
        return None
    if shape_of(result) != (*shape_of(a)[:-1], shape_of(b)[0 if declaration.b[0].packed else 1]):
        return None

    def build(*operands: Term) -> Term:
        return terms.cast(_result(declaration, *operands), type_name(value_of(result).dtype))

    operands = [inputs.pop(name) for name in declaration.tensors]
    given = declaration.options._replace(out_dtype=None, dynamic=False)._asdict()
    options = {name: value for name, value in given.items() if value != Options._field_defaults[name]}
    return Product(result, a, b, operands, build, options, inputs, (declaration.a, declaration.b[0]), call=node)


def any_product_of(node: Node) -> Product | None:
    """Of one of PyTorch's operators, or of a call of `gemm` or its result."""
    call = node.args[0] if node.target is operator.getitem else node
    return product_of(node) or _called_product(cast(Node, call))
