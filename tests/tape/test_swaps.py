"""A swap is undone exactly, whatever its holder has lost or gained since it was planned."""

from types import SimpleNamespace

from mcmcdebug.tape import swaps


def test_each_kind_of_holder_is_changed_and_put_back():
    class Base:
        inherited = 1

    class Derived(Base):
        own = 2

    names, thing = {"kept": 3, "lost": 4}, SimpleNamespace(value=5)
    places = (Derived, "inherited"), (Derived, "own"), (names, "kept"), (names, "lost"), (thing, "value")
    planned = swaps.gathered((holder, name, 0) for holder, name in places)
    del names["lost"]
    undoing = swaps.undoing(planned)
    swaps.make(planned)
    assert (Base.inherited, Derived.inherited, Derived.own, names, thing.value) == (1, 0, 0, {"kept": 0, "lost": 0}, 0)
    swaps.make(undoing)
    assert (Derived.own, names, thing.value) == (2, {"kept": 3}, 5)
    assert "inherited" not in vars(Derived)
