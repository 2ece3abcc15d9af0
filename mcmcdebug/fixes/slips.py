"""The edits that undo a slip, each with a cost: about 1 for the commonest slips, and 1 more for each that is rarer.

No edit holds a measured number, as that would be right only for this size of data and for these constants.
"""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations, permutations, product
from typing import TypeGuard

import numpy as np

from mcmcdebug.fixes.edit import Edit, grouped
from mcmcdebug.fixes.scope import READ, Scope, Term
from mcmcdebug.source.syntax import binds, is_sum, last_name, reads
from mcmcdebug.source.text import Text

_SIGNS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.MatMult: "@", ast.Pow: "**"}
_OTHER_SIGNS = {"+": "-", "-": "+", "*": "/@", "/": "*", "@": "*"}
_TURNED: dict[type, str] = {ast.Lt: ">", ast.LtE: ">", ast.Gt: "<", ast.GtE: "<"}
_WRAPPERS = {"sqrt": 1.0, "log": 1.4, "exp": 1.4, "abs": 2.0}
_OF_MATRICES = {"linalg.inv": 1.2, "linalg.cholesky": 1.2}
_CONFUSED = ({"sum", "mean"}, {"log", "exp"}, {"log", "log1p"}, {"min", "max"}, {"std", "var"}, {"sort", "cumsum"})
_TRANSFORMED = re.compile(r"sd|std|scale|root|chol|inv|log|^L$")
_PRODUCTS = frozenset({"dot", "outer", "inner", "matmul", "einsum"})
_UNIFORM = frozenset({"random", "rand", "uniform"})
# What is drawn by mistake, and what may have been meant.
_MEANT = {
    "rand": ("randn",),
    "random": ("standard_normal", "exponential"),
    "randn": ("rand",),
    "uniform": ("exponential",),
}
# Two numbers are brought in at once only from the likeliest so many.
_MOST_PAIRED = 14
# A term is less likely to be missing where a variable is used than where it is worked out.
_ELSEWHERE = 0.6


def simple(scope: Scope, node: ast.expr, value: np.ndarray) -> Iterator[Edit]:
    """Yield the edits of one node that bring no variable in. `value` is the one that it had."""
    for new, cost in _rearranged(scope.text, node):
        yield Edit(scope.text, node, new, cost)
    # A variable most likely holds what its name says, and is then used wrongly; unless the name says it is transformed.
    named = [last_name(target) for target in getattr(scope.text.parents[node], "targets", ())]
    extra = 0.0 if not named else -0.1 if _TRANSFORMED.search(named[0]) else 0.3
    for new, cost in _wrapped(scope, node, value):
        # The inverse or the square of a constant may well be right for its present value alone.
        is_plain = new.endswith(("+ 1", "- 1", "/ 2")) or new.startswith(("2 *", "-"))
        constants = () if is_plain else Term(scope.text.written(node), value, 0.0).constant
        yield Edit(scope.text, node, new, cost + extra, constants)


def _rearranged(text: Text, node: ast.expr) -> Iterator[tuple[str, float]]:
    if isinstance(node, ast.BinOp) and (sign := _SIGNS.get(type(node.op))):
        left, right = grouped(text.written(node.left)), grouped(text.written(node.right))
        yield from ((f"{left} {other} {right}", 0.8) for other in _OTHER_SIGNS.get(sign, ""))
        yield from ((side, 1.2) for side in (left, right))
        if sign in "-/@":
            yield f"{right} {sign} {left}", 0.7 if last_name(text.parents[node]) == "log" else 0.9
        yield from _regrouped(text, node, sign)
    elif isinstance(node, ast.UnaryOp):
        yield text.written(node.operand), 0.8
    elif isinstance(node, ast.Attribute) and node.attr == "T":
        yield text.written(node.value), 0.8
    elif isinstance(node, ast.Constant) and isinstance(number := node.value, int | float):
        others = [number + 1, number - 1, 2 * number, number / 2, 1 / (number or 1)]
        yield from ((f"{other:g}", 1.5) for other in others if 4 * other == round(4 * other))
    elif isinstance(node, ast.Call):
        yield from _of_call(text, node)


def _regrouped(text: Text, node: ast.BinOp, sign: str) -> Iterator[tuple[str, float]]:
    """Parentheses were left out, or put in the wrong place."""
    if isinstance(node.left, ast.BinOp) and (inner := _SIGNS.get(type(node.left.op))):
        a, b, c = (grouped(text.written(part)) for part in (node.left.left, node.left.right, node.right))
        yield f"{a} {inner} ({b} {sign} {c})", 1.6
        yield f"{a} {inner} {c} {sign} {b}", 1.2
    if isinstance(node.right, ast.BinOp) and (inner := _SIGNS.get(type(node.right.op))):
        a, b, c = (grouped(text.written(part)) for part in (node.left, node.right.left, node.right.right))
        yield f"{grouped(f'{a} {sign} {b}')} {inner} {c}", 1.6


def _of_call(text: Text, call: ast.Call) -> Iterator[tuple[str, float]]:
    function, name = text.written(call.func), last_name(call)
    arguments = [text.written(argument) for argument in call.args]
    if len(arguments) == 1:
        yield arguments[0], 1.2
    elif not arguments and isinstance(call.func, ast.Attribute):
        yield text.written(call.func.value), 1.4
    for other in (other for pair in _CONFUSED if name in pair for other in pair - {name}):
        yield function.removesuffix(name) + other + text.written(call).removeprefix(function), 1.5
    if len(arguments) == 2 and not call.keywords:
        yield f"{function}({arguments[1]}, {arguments[0]})", 1.5


def _wrapped(scope: Scope, node: ast.expr, value: np.ndarray) -> Iterator[tuple[str, float]]:
    bare = scope.text.written(node)
    old, parent = grouped(bare), scope.text.parents[node]
    yield f"-{old}", 1.1
    if isinstance(node, ast.Constant):
        return
    yield from [(f"{old} + 1", 1.7), (f"{old} - 1", 1.7)]
    if isinstance(parent, ast.Subscript) and node is parent.slice:
        return
    square = f"{old}**2" if "**2" in scope.text.content and isinstance(node, ast.Name) else f"{old} ** 2"
    # Outside a sum, a factor needs parentheses of its own, and is the less likely to have been lost.
    extra = 0.3 * (is_sum(node) or last_name(parent) == "sum")
    if not value.ndim and value in (1, 2):  # half or twice that is also one more or one less
        extra += 0.6
    doubled = f"-2 * {grouped(scope.text.written(node.operand))}" if _is_negated(node) else f"2 * {old}"
    yield from [(f"{old} / 2", 1.4 + extra), (doubled, 1.4 + extra), (f"1 / {old}", 1.3)]
    yield square, 1.3 + 0.3 * isinstance(node, ast.Call)
    if scope.function("sqrt") is None:
        yield f"{old} ** 0.5", _WRAPPERS["sqrt"]
    if value.ndim == 1 and isinstance(node, ast.Name):
        yield f"{bare} / {bare}.sum()", 1.3
    if value.ndim == 2:
        yield f"{old}.T", 1.0
    for name, cost in (_WRAPPERS | _OF_MATRICES if value.ndim == 2 else _WRAPPERS).items():
        if function := "abs" if name == "abs" else scope.function(name):
            yield f"{function}({bare})", 0.5 if name == "log" and last_name(node) in _UNIFORM else cost


def with_terms(scope: Scope, node: ast.expr, terms: Sequence[Term]) -> Iterator[Edit]:
    """Yield the edits of one node that bring one number in."""
    text, old = scope.text, grouped(scope.text.written(node))
    elsewhere = _elsewhere(text, node)
    for term in terms:
        new = term.text
        forms = [(f"{old} + {new}", 2.0 + elsewhere), (f"{old} - {new}", 2.1 + elsewhere), (f"{old} / {new}", 2.1)]
        forms.append((new if getattr(node, "value", None) == 1 else f"{new} * {old}", 2.0))
        forms += [(f"{new} - {old}", 2.6), (f"{new} / {old}", 2.6)]
        if term.value.ndim:
            forms += [(f"{old} @ {new}", 2.4), (f"{new} @ {old}", 2.4)]
        yield from (Edit(text, node, form, cost + term.cost, term.constant) for form, cost in forms)


def centred(scope: Scope, node: ast.expr) -> Iterator[Edit]:
    """Yield the edits that take one number from both factors of a square, as in ``x.T @ x`` or ``outer(x, x)``."""
    text = scope.text
    is_product = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.MatMult)
    if not (is_product or last_name(node) in _PRODUCTS):
        return
    parts = [part for part in ast.walk(node) if isinstance(part, ast.Name | ast.Attribute | ast.Subscript)]
    squared = [old for old, count in Counter(map(text.written, parts)).items() if count == 2]
    for old, term in product(squared, scope.terms if squared else ()):
        new = re.sub(rf"(?<![\w.]){re.escape(old)}(?!\w)", grouped(f"{old} - {term.text}"), text.written(node))
        yield Edit(text, node, new, 1.2 + term.cost / 4, term.constant)  # a mean is read elsewhere too


def replaced(scope: Scope, node: ast.expr, terms: Sequence[Term]) -> Iterator[Edit]:
    """Yield the edits that put another number in the place of one node."""
    cost = 1.8 if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) else 2.5
    return (Edit(scope.text, node, term.text, cost + term.cost, term.constant) for term in terms)


def with_pairs(scope: Scope, node: ast.expr, terms: Sequence[Term], *, is_ratio: bool) -> Iterator[Edit]:
    """Yield the edits that add a whole term to one node. To an acceptance ratio, that may be a Jacobian."""
    text, old = scope.text, grouped(scope.text.written(node))
    for added, cost, constants in _ratios(scope, terms) if is_ratio else _products(scope, terms):
        cost += _elsewhere(text, node)
        yield Edit(text, node, f"{old} + {added}", cost, constants)
        if not is_ratio or "log" not in added:
            yield Edit(text, node, f"{old} - {added}", cost + 0.1, constants)
    for a, b in permutations([term for term in terms if not term.value.ndim][:_MOST_PAIRED], 2) if is_ratio else ():
        yield Edit(text, node, f"{old} * {a.text} / {b.text}", 2.2 + (a.cost + b.cost) / 2, a.constant + b.constant)


def _products(scope: Scope, terms: Sequence[Term]) -> Iterator[tuple[str, float, tuple[str, ...]]]:
    eye, likeliest = scope.function("eye"), terms[:_MOST_PAIRED]
    for term in terms:
        yield from ((form, 2.6 + term.cost, term.constant) for form in (f"{term.text} / 2", f"1 / {term.text}"))
    for a, b in permutations(terms, 2):
        if a in likeliest and min(a.cost, b.cost) < READ:
            cost, constants = 2.2 + a.cost + b.cost / 4, a.constant + b.constant
            yield f"{a.text} / {b.text}", cost, constants
            yield f"{a.text} * {b.text}", cost, constants
            if eye and b.value.dtype.kind == "i" and not b.value.ndim and 1 < b.value < 50:
                yield f"{a.text} * {eye}({b.text})", cost, constants


def _ratios(scope: Scope, terms: Sequence[Term]) -> Iterator[tuple[str, float, tuple[str, ...]]]:
    log, floats = scope.function("log"), [term for term in terms if term.value.dtype.kind == "f"]
    for term in floats if log else ():
        yield from ((f"{factor}{log}({term.text})", 2.0 + len(factor) / 8, term.constant) for factor in ("", "2 * "))
    for pair in combinations(floats, 2):
        for a, b in permutations(pair) if pair[0].value.shape == pair[1].value.shape else ():
            constants, rank = a.constant + b.constant, (len(a.text) + len(b.text)) / 1000
            yield f"{a.text} - {b.text}", 1.5 + (a.cost + b.cost) / 2, constants
            if log:
                yield f"{log}({a.text} / {b.text})", 1.5 + rank, constants
                yield f"{log}({a.text} / {b.text}).sum()", 2.0 + rank, constants


def of_control(
    text: Text, node: ast.expr, draws: Collection[ast.expr], sizes: Sequence[str], *, is_array: bool
) -> Iterator[Edit]:
    """Yield the edits that change what a step draws, or what it does next.

    `draws` are the calls that draw, and `sizes` those of the arrays that one number of theirs is used with.
    """
    is_judging = isinstance(node, ast.Compare) and len(node.ops) == 1 and _holds_noise(text, node, draws)
    if is_judging and isinstance(node, ast.Compare) and (sign := _TURNED.get(type(node.ops[0]))):
        sides = (grouped(text.written(side)) for side in (node.left, node.comparators[0]))
        yield Edit(text, node, f" {sign} ".join(sides), 1.0)
    if node in draws and isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and not node.args:
        is_compared = any(isinstance(outer, ast.Compare) for outer in text.around(node))
        for name in () if is_compared else _MEANT.get(node.func.attr, ()):
            yield Edit(text, node, f"{text.written(node.func.value)}.{name}()", 1.5)
    parent = text.parents[node]
    if node in draws and last_name(node) in _UNIFORM and isinstance(parent, ast.Compare) and "np." in text.content:
        yield Edit(text, node, f"np.log({text.written(node)})", 0.9)
    if node in draws and isinstance(node, ast.Call) and not node.args and not node.keywords:
        yield from (Edit(text, node, f"{text.written(node.func)}(size={size})", 1.1) for size in sizes)
    if is_array and isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and isinstance(parent, ast.Assign):
        yield Edit(text, node, f"{text.written(node)}.copy()", 1.2 + 0.5 * (not isinstance(node, ast.Name)))


def _holds_noise(text: Text, node: ast.expr, draws: Collection[ast.expr]) -> bool:
    """Tell whether an expression holds a draw, or a variable that was set by nothing but a draw."""
    statements = (text.statement(draw) for draw in draws if draw in text.parents and len(reads(draw)) <= 1)
    pure = (statement for statement in statements if len(reads(statement)) <= 2 and isinstance(statement, ast.Assign))
    return any(inner in draws for inner in ast.walk(node)) or any(binds(each) & reads(node) for each in pure)


def _elsewhere(text: Text, node: ast.expr) -> float:
    return _ELSEWHERE * (isinstance(node, ast.Name) and not isinstance(text.parents[node], ast.Assign))


def _is_negated(node: ast.AST) -> TypeGuard[ast.UnaryOp]:
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
