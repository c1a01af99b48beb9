"""mx.registry, with which other libraries make their own classes by name."""

import pytest

import minigraph as mx
from minigraph.compat import registry


def test_classes_are_registered_listed_and_made():
    class Animal:
        def __init__(self, legs=4):
            self.legs = legs

    assert registry.get_registry(Animal) == {}
    register, alias, create = (
        getattr(registry, f"get_{kind}_func")(Animal, "animal")
        for kind in ("register", "alias", "create")
    )
    cat, hen = register(type("Cat", (Animal,), {})), alias("Fowl")(type("Hen", (Animal,), {}))
    register(cat, "Kitten")
    assert registry.get_registry(Animal) == {"cat": cat, "kitten": cat, "fowl": hen, "hen": hen}
    for made in create("FOWL", 2), create(animal="hen", legs=2), create('["hen", {"legs": 2}]'):
        assert (type(made), made.legs) == (hen, 2) and create(made) is made
    with pytest.raises(ValueError, match=r"the animal cannot be 'cta'.*'cat'"):
        create("cta")
    with pytest.raises(TypeError, match="int is not a subclass of Animal"):
        register(int)


def test_the_built_in_kinds_are_there():
    assert registry.get_registry(mx.init.Initializer)["xavier"] is mx.init.Xavier
    assert registry.get_create_func(mx.metric.EvalMetric, "metric")("acc").name == "accuracy"
