"""Guess, from its text, which loop is the sampler's and which of its variables are the state of the chain.

The state is what is drawn and then bears on a later draw. That leaves out records and counts. Proposals, noise and
cached densities do bear on one, and are told by what they are made from and copied to.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from mcmcdebug.cli.init.source import Script
from mcmcdebug.source import syntax

_MAKES_DATA = re.compile(r"simul|generat|make|synth|data|__init__", re.IGNORECASE)
# What a step returns beside the new state.
_BY_PRODUCT = re.compile(r"_$|n?_?acc|(cur|old)?[a-z]*_?(lp|ll|logp)$|.*log_?(post|prob|lik|dens)", re.IGNORECASE)
_INDICES = frozenset({"randint", "integers", "randrange", "choice", "permutation"})
_COPYING = frozenset({"copy", "deepcopy", "array", "float", "int", "list"})


@dataclass(frozen=True)
class Write:
    """One assignment in a pass. An ``if`` is a write to no variable.

    Attributes
    ----------
    copies
        The variable whose value is only copied, if there is one.
    is_whole
        Whether it surely replaces all of the variable.
    is_chosen
        Whether it is under an ``if``.
    """

    name: str
    node: ast.stmt
    reads: frozenset[str]
    draws: bool
    copies: str = ""
    is_whole: bool = False
    is_chosen: bool = False


def main_loop(script: Script) -> tuple[ast.stmt, dict[str, ast.stmt]] | None:
    """Return the loop, and for each variable of its state the statement that draws it."""
    loops = [node for tree in script.modules.values() for node in ast.walk(tree) if isinstance(node, syntax.LOOPS)]
    chains = {loop: state for loop in loops if (state := _state(list(_Pass(script, loop).writes(loop.body))))}
    inner = {node for loop in chains for part in (*loop.body, *script.helpers(loop)) for node in ast.walk(part)}
    run = {node for function in script.helpers(script.tree) for node in ast.walk(function)}
    run |= set(ast.walk(script.tree))

    def rank(loop: ast.stmt) -> tuple[bool, bool, int]:
        return loop not in inner, not _MAKES_DATA.search(getattr(script.function_of(loop), "name", "")), loop.lineno

    best = max(filter(run.__contains__, chains), key=rank, default=None)
    return None if best is None else (best, chains[best])


def noise_in_advance(script: Script, loop: ast.stmt) -> set[str]:
    """Return the arrays that are drawn before the loop, and of which each pass takes its own entry."""
    counters = syntax.binds(loop.target) if isinstance(loop, ast.For) else set()
    entries = [
        node for node in ast.walk(loop) if isinstance(node, ast.Subscript) and syntax.reads(node.slice) & counters
    ]
    before = [node for node in getattr(script.parents[loop], "body", ()) if node.lineno < loop.lineno]
    drawn = {
        name for node in before if isinstance(node, ast.Assign) and script.draws(node) for name in syntax.binds(node)
    }
    return (set(map(syntax.root, entries)) & drawn) - syntax.changes(loop)


@dataclass(frozen=True)
class _Pass:
    """Lists what a loop's body writes. The `local` variables of the helper that is being read get its name in front."""

    script: Script
    loop: ast.stmt
    local: frozenset[str] = frozenset()
    calling: tuple[str, ...] = ()
    is_chosen: bool = False

    def writes(self, body: Iterable[ast.stmt]) -> Iterator[Write]:
        for node in body:
            if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr) and node.value:
                yield from self._of_helpers(node.value)
                for target in getattr(node, "targets", None) or filter(None, [getattr(node, "target", None)]):
                    yield from self._assigned(node, target, node.value)
                match node:
                    case ast.Expr(ast.Call(ast.Attribute(history, "append"), [value])):
                        yield from self._assigned(node, ast.Subscript(history, ast.Slice()), value)
            elif isinstance(node, ast.If):
                yield Write("", node, self._reads(node.test), self._draws(node.test))
                yield from replace(self, is_chosen=True).writes([*node.body, *node.orelse])
            elif not isinstance(node, ast.FunctionDef):
                if isinstance(node, ast.For):
                    for name in syntax.binds(node.target):
                        yield Write(self._name(ast.Name(name)), node, self._reads(node.iter), False, is_whole=True)
                yield from self.writes(getattr(node, "body", ()))

    def _assigned(self, node: ast.stmt, target: ast.expr, value: ast.expr) -> Iterator[Write]:
        if isinstance(target, ast.Tuple | ast.List):
            values = value.elts if isinstance(value, ast.Tuple) else [value] * len(target.elts)
            for pair in zip(target.elts, values, strict=False):
                yield from self._assigned(node, *pair)
            return
        is_whole = not isinstance(node, ast.AugAssign) and _variable(target) is target
        reads = self._reads(value) | (self._reads(target) if isinstance(node, ast.AugAssign) else frozenset())
        copies = "" if isinstance(node, ast.AugAssign) else self._name(_copied(value))
        yield Write(self._name(target), node, reads, self._draws(value), copies, is_whole, self.is_chosen)

    def _of_helpers(self, value: ast.expr) -> Iterator[Write]:
        """Follow a helper that changes an object, a global or an argument in place."""
        for function in filter(None, map(self.script.helper, syntax.calls(value))):
            if function.name not in self.calling:
                shared = {name for node in ast.walk(function) if isinstance(node, ast.Global) for name in node.names}
                local = frozenset(set().union(*map(syntax.binds, function.body)) - shared)
                inside = replace(self, local=local, calling=(*self.calling, function.name))
                found = list(inside.writes(function.body))
                yield from found if any(write.name and "." not in write.name for write in found) else ()

    def _name(self, node: ast.expr) -> str:
        node = _variable(node)
        if isinstance(node, ast.Name) and node.id in self.local:
            return f"{self.calling[-1]}.{node.id}"
        return "" if isinstance(node, ast.Call) else syntax.last_name(node)

    def _reads(self, node: ast.expr) -> frozenset[str]:
        """A helper may read attributes and globals besides its arguments."""
        own = {self._name(part) for part in ast.walk(node) if isinstance(part, ast.expr)}
        for function in self.script.helpers(node):
            names = {syntax.last_name(part) for part in ast.walk(function)}
            own |= names - syntax.local_names(function)
        return frozenset(own - {""})

    def _draws(self, node: ast.expr) -> bool:
        return self.script.draws(node) or bool(syntax.reads(node) & noise_in_advance(self.script, self.loop))


def _variable(node: ast.expr) -> ast.expr:
    """Return ``a.b["c"]`` for ``a.b["c"][i]``."""
    while isinstance(node, ast.Subscript) and not isinstance(getattr(node.slice, "value", None), str):
        node = node.value
    return node


def _copied(node: ast.expr) -> ast.expr:
    """An accept step may be written as ``new if accepted else old``, or with ``np.where``."""
    if isinstance(node, ast.IfExp):
        return _copied(node.body)
    if isinstance(node, ast.Call) and syntax.last_name(node) == "where" and len(node.args) == 3:
        return node.args[1]
    if isinstance(node, ast.Call) and syntax.last_name(node) in _COPYING:
        return node.args[0] if node.args else getattr(node.func, "value", node)
    return node


def _state(writes: list[Write]) -> dict[str, ast.stmt]:
    """Return nothing for a loop whose passes do not depend on each other."""
    changed = {write.name for write in writes} - {""}
    live = _feeding(writes, {name for write in writes if write.draws or not write.name for name in write.reads})
    carried = _carried(writes) & changed & live
    if not carried or not any(write.draws for write in writes):
        return {}
    # What is made from noise, as in `beta = mean + root @ z`, is drawn. What a random index picks out is not.
    noise = {w.name for w in writes if w.draws and not w.reads & changed} - carried - {w.copies for w in writes}
    values = {w.name for w in writes if w.name in noise and not _INDICES & set(map(syntax.last_name, ast.walk(w.node)))}
    writes = [replace(write, draws=True) if write.reads & (values - {""}) else write for write in writes]
    proposals = {w.copies for w in writes if w.name in carried and w.copies in changed - carried}
    temporary = [write for write in writes if write.name not in carried]
    noisy = {write.name for write in temporary if write.draws}
    for write in temporary:
        noisy |= {write.name} if write.reads & (noisy - proposals) else set()
    primary = {name for name in proposals & noisy if not _feeding(temporary, {name}) & proposals - {name}}
    state = {w.name: w.node for w in writes if w.name in carried and (w.draws or w.copies in primary)}
    state |= _drawn_afresh(writes, state, live - carried - noise - _feeding(temporary, proposals))
    state = state or {w.name: w.node for w in writes if w.name in carried and w.is_chosen}
    named = {name: node for name, node in state.items() if "." not in name}
    kept = {name: node for name, node in named.items() if not _BY_PRODUCT.match(name)} or named
    return dict(sorted(kept.items(), key=lambda item: [write.name for write in writes].index(item[0])))


def _drawn_afresh(writes: list[Write], state: dict[str, ast.stmt], names: set[str]) -> dict[str, ast.stmt]:
    """Return those of `names` that each pass draws given the rest, and on which a draw of the `state` depends."""
    used = _feeding(writes, {name for write in writes if write.name in state and write.draws for name in write.reads})
    # In `x = s * z`, `s` is only a part of the draw of `x`.
    drawn = {write.name for write in writes if write.draws}
    parts = {name for w in writes if w.name in drawn and not w.draws for name in w.reads - {w.name} - state.keys()}
    return {w.name: w.node for w in writes if w.draws and w.name in (names & used) - parts}


def _feeding(writes: list[Write], names: set[str]) -> set[str]:
    """Return `names`, and all that they are computed from."""
    more = names.union(*(write.reads for write in writes if write.name in names))
    return names if more == names else _feeding(writes, more)


def _carried(writes: list[Write]) -> set[str]:
    """Return the variables that may be read before the pass has replaced them."""
    replaced: set[str] = set()
    chosen: set[str] = set()
    carried: set[str] = set()
    for write in writes:
        carried |= write.reads - replaced - (chosen if write.is_chosen or not write.name else set())
        if write.is_whole:
            (chosen if write.is_chosen else replaced).add(write.name)
    return carried
