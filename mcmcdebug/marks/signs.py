"""Mark the lines of a fault that has no measured error, where what was seen leaves a sign in the code that ran."""

import ast
from collections.abc import Callable, Collection, Iterator, Sequence

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.marks import Line
from mcmcdebug.core.sampler import Update
from mcmcdebug.core.signatures import name_of, unwrapped
from mcmcdebug.core.values import Case, clone, leaves
from mcmcdebug.marks.experiments import Site
from mcmcdebug.marks.ranking import Marks
from mcmcdebug.source import syntax
from mcmcdebug.source.text import Text
from mcmcdebug.source.watching import Expression

_SEEDING = frozenset({"seed", "default_rng", "RandomState", "Random", "PRNGKey", "manual_seed"})
_MEASURING = frozenset({"len", "shape", "size", "zeros_like", "ones_like", "empty_like"})
_GREEDY = frozenset({"argmax", "argmin", "nanargmax", "idxmax"})


def without_chance(ran: Sequence[Expression]) -> Marks:
    """Mark what keeps a step from being random: a seed, or the likeliest value in place of a draw."""
    calls = [(text.line(node), node) for text, node in ran if isinstance(node, ast.Call)]
    seeds = {line: "seeds a generator in every call" for line, c in calls if syntax.last_name(c) in _SEEDING and c.args}
    greedy = {
        line: "takes the likeliest value, and makes no draw" for line, c in calls if syntax.last_name(c) in _GREEDY
    }
    return seeds or greedy


def writing_data(case: Case, step: Callable[[Case], object]) -> Marks:
    """Mark the line that fails once the data are read-only, if one does and did not before."""
    locked = clone(case.data)
    for leaf in leaves(locked):
        leaf.flags.writeable = False
    try:
        step(Case(case.params, locked))
    except UserCodeError as error:
        if error.raised == "ValueError" and "read-only" in (error.traceback or ""):
            return dict.fromkeys(error.lines[:1], "writes into the data")
    return {}


def picking_coordinates(ran: Sequence[Expression]) -> Marks:
    """Mark what decides which elements a step sets: a slice that is stored into, or the source of an index."""
    marks: Marks = {}
    for text, statement in _statements(ran):
        for target in _targets(statement):
            if isinstance(target, ast.Subscript) and not isinstance(getattr(target.slice, "value", None), str):
                index = syntax.reads(target.slice)
                setting = (s for t, s in _statements(ran) if t is text and text.scope(s) is text.scope(statement))
                sources = [other for other in setting if index & set().union(*map(syntax.binds, _targets(other)))]
                marks |= {text.line(s): "picks the coordinates to set" for s in sources or [statement]}
    return marks


def setting(ran: Sequence[Expression], variables: Collection[str], caches: Collection[str]) -> Marks:
    """Mark the statements that give some variables their new values, those that set a cache too coming last."""
    alone, both = Marks(), Marks()
    for text, statement in _statements(ran):
        held, line = set(map(syntax.last_name, _targets(statement))), text.line(statement)
        if held.isdisjoint(variables):
            continue
        if held.isdisjoint(caches):
            alone[line] = "changes the state, and leaves the cache as it was"
        else:
            both[line] = "changes the state and the cache"
    return alone | both


def reading(ran: Sequence[Expression], copies: Collection[str]) -> Marks:
    """Mark the statements that use some attributes which are never brought up to date, and that do not set them."""
    unset = set(copies) - _stored(ran)
    found = (text.line(text.statement(node)) for text, node in ran if syntax.last_name(node) in unset)
    return dict.fromkeys(found, "uses a copy that is never brought up to date")


def is_starting_value(site: Site, ran: Sequence[Expression]) -> bool:
    """Tell whether a site of the set-up is given to a variable that the step goes on to set."""
    return not _stored(ran).isdisjoint(map(syntax.last_name, _targets(site.text.statement(site.node))))


def left_stale(set_up: Sequence[Site], wrong: Sequence[ast.expr], ran: Sequence[Expression]) -> Marks:
    """Mark a cache that the `wrong` expressions read, that follows from what the step sets, and that it never sets."""
    stored, read = _stored(ran), {syntax.last_name(node) for top in wrong for node in ast.walk(top)}
    for site in (site for site in set_up if site.seen[0].value.dtype.kind == "f" or site.seen[0].value.ndim):
        held = {syntax.last_name(target) for target in _targets(site.text.statement(site.node))}
        sources = {syntax.last_name(node) for node in ast.walk(site.node)}
        if len(held) == 1 and held <= read - stored and sources & stored and sources.isdisjoint(_MEASURING):
            # It belongs where a move is accepted, or else beside the other caches that the step keeps up.
            statements = _statements(ran)
            judging = [(t, s) for t, s in statements if isinstance(s, ast.If) and syntax.calls(s.test)]
            kept_up = [(t, s) for t, s in statements if isinstance(s, ast.AugAssign)]
            marks = {t.line(s): f"leaves `{min(held)}` as it was" for t, s in judging[-1:] or kept_up[-1:]}
            return marks | {site.line: "is worked out once, from a state that then changes"}
    return {}


def overwritten(wrong: Sequence[ast.expr], ran: Sequence[Expression]) -> Marks:
    """Mark where a variable that the `wrong` expressions read is set again, before its last value was ever read."""
    read, marks = set().union(*map(syntax.reads, wrong)), Marks()
    for text, statement in _statements(ran):
        held = syntax.binds(statement) & read if isinstance(statement, ast.Assign) else set()
        if len(held) == 1 and not isinstance(getattr(statement, "value", None), ast.Constant | ast.Name):
            body = getattr(text.parents[statement], "body", [])
            later = body[body.index(statement) + 1 :] if statement in body else []
            after = next((other for other in later if held & (syntax.reads(other) | syntax.binds(other))), None)
            if isinstance(after, ast.Assign) and not held & syntax.reads(after):
                marks[text.line(after)] = f"overwrites a `{min(held)}` that was never used"
    return marks


def proposing(ran: Sequence[Expression], draws: Collection[ast.expr]) -> Marks:
    """Mark the draws of a step that leaves the support: the one that goes there, and any that should refuse it."""
    lines = list(dict.fromkeys(text.line(node) for text, node in ran if node in draws))
    reasons = ["draws the value that is outside the support", "lets it through"]
    return dict(zip(lines, reasons, strict=False)) if len(lines) <= len(reasons) else {}


def _stored(ran: Sequence[Expression]) -> set[str]:
    """Return what a step sets, in either arm of any branch that it came to."""
    inner = (node for _, statement in _statements(ran) for node in ast.walk(statement) if isinstance(node, ast.stmt))
    return {syntax.last_name(target) for statement in inner for target in _targets(statement)} - {""}


def swapping(ran: Sequence[Expression], is_array: Callable[[ast.expr], bool]) -> Marks:
    """Mark a swap that leaves the same value in both places: one made in two statements, or of two views."""
    marks: Marks = {}
    simple = [(text, statement) for text, statement in _statements(ran) if isinstance(statement, ast.Assign)]
    sides = [(ast.unparse(s.targets[0]), ast.unparse(s.value)) for _, s in simple]
    for at, (text, statement) in enumerate(simple):
        targets, values = _targets(statement), getattr(statement.value, "elts", [])
        is_swap = len(values) == 2 and list(map(ast.unparse, targets)) == list(map(ast.unparse, values[::-1]))
        of_views = is_swap and all(isinstance(value, ast.Subscript) and is_array(value) for value in values)
        if of_views or sides[at][::-1] in sides[at + 1 : at + 2]:
            marks[text.line(statement)] = "overwrites one of the two values before it is copied"
    return marks


def retrying(ran: Sequence[Expression]) -> Marks:
    """Mark where a step calls itself, as to try again after a refusal."""
    marks: Marks = {}
    for text, node in ran:
        is_own = isinstance(node, ast.Call) and syntax.last_name(node) == getattr(text.scope(node), "name", None)
        if is_own and syntax.reads(node) - {syntax.root(node)} <= syntax.parameters(text.scope(node)):
            marks[text.line(node)] = "tries again, where a refused move must stay put"
    return marks


def listing(updates: Sequence[Update], reason: str) -> Marks:
    """Mark the list of the updates, where it is written out in the file of one of them."""
    wanted = [name_of(update.fn) for update in updates]
    for text in _texts(updates):
        lists = (node for node in ast.walk(text.tree) if isinstance(node, ast.List | ast.Tuple))
        found = [node for node in lists if list(map(_named, node.elts)) == wanted]
        if len(found) == 1:
            return {Line(text.file, found[0].lineno): reason}
    return {}


def has_unlisted(updates: Sequence[Update], variables: Collection[str]) -> bool:
    """Tell whether a function beside the updates takes what they take, and names one of some variables."""
    listed = {name_of(update.fn) for update in updates}
    for text in _texts(updates):
        functions = [node for node in ast.walk(text.tree) if isinstance(node, ast.FunctionDef)]
        forms = {_form(function) for function in functions if function.name in listed}
        others = (function for function in functions if function.name not in listed and _form(function) in forms)
        words = {getattr(node, "attr", None) or getattr(node, "value", None) for f in others for node in ast.walk(f)}
        if not words.isdisjoint(variables):
            return True
    return False


def _form(function: ast.FunctionDef) -> tuple[str, ...]:
    return tuple(argument.arg for argument in function.args.args[:3])


def _named(node: ast.expr) -> str:
    """Name the function in ``f``, ``Chain.f``, ``md.Update(f)`` or ``partial(f)``."""
    return _named(node.args[0]) if isinstance(node, ast.Call) and node.args else syntax.last_name(node)


def _texts(updates: Sequence[Update]) -> Iterator[Text]:
    codes = (getattr(unwrapped(update.fn), "__code__", None) for update in updates)
    return map(Text.of, dict.fromkeys(code.co_filename for code in codes if code))


def _statements(ran: Sequence[Expression]) -> list[tuple[Text, ast.stmt]]:
    return list(dict.fromkeys((text, text.statement(node)) for text, node in ran))


def _targets(statement: ast.stmt) -> list[ast.expr]:
    tops = getattr(statement, "targets", None) or filter(None, [getattr(statement, "target", None)])
    return [target for top in tops for target in (top.elts if isinstance(top, ast.Tuple) else [top])]
