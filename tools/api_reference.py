"""Print docs/api.md, from the signatures and docstrings of the public names."""

import inspect
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from functools import cached_property

import griffe

import marglik as ml

MODULES = (ml, ml.models, ml.interop, ml.report, ml.tables, ml.occam)
HEADING = """# API reference

Every public name, from its docstring (`make reference` rewrites this page). The codes of a result's
warnings are in [Warnings](warnings.md).
"""


def signature(function) -> str:
    """Without annotations, whose text depends on the versions of Python and NumPy."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare))


def description(thing) -> Iterator[str]:
    for section in griffe.Docstring(inspect.getdoc(thing) or "").parse("google", warnings=False):
        if isinstance(section.value, str):
            yield section.value
        elif isinstance(section.value, list):
            yield "\n".join(
                f"- `{getattr(each, 'name', None) or each.annotation}`: "
                + " ".join(each.description.split())
                for each in section.value
            )
        else:
            yield f"{section.title}: {section.value.description}"


def members(kind: type) -> Iterator[str]:
    # What a public base class gives is listed under that class.
    own = [each for each in kind.__mro__ if each.__module__.startswith("marglik")]
    own = [each for each in own if each is kind or each.__name__ not in ml.__all__]
    if is_dataclass(kind):
        names = [f"`{each.name}`" for each in fields(kind) if not each.name.startswith("_")]
        yield f"Fields: {', '.join(names)}."
    # Every prior has the methods of `Prior`, and its others are for the engines.
    own = [] if issubclass(kind, ml.Prior) and kind is not ml.Prior else own
    found = {name: value for each in reversed(own) for name, value in vars(each).items()}
    for name, value in sorted(found.items()):
        is_property = isinstance(value, property | cached_property)
        if name.startswith("_") or not (is_property or inspect.isroutine(value)):
            continue
        if value.__doc__:
            shown = "" if is_property else signature(getattr(kind, name))
            yield f"**`{kind.__name__}.{name}{shown}`**"
            yield from description(value)


def entry(module, name: str) -> Iterator[str]:
    thing = getattr(module, name)
    yield f"### {name}"
    is_received = inspect.isclass(thing) and (is_dataclass(thing) or issubclass(thing, Exception))
    if not is_received and not inspect.isabstract(thing):
        yield f"`{module.__name__}.{name}{signature(thing)}`"
    yield from description(thing)
    if inspect.isclass(thing):
        yield from members(thing)


def page() -> str:
    blocks = []
    for module in MODULES:
        blocks.append(f"## {module.__name__}")
        for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
            if callable(getattr(module, name)):
                blocks += entry(module, name)
    return "\n".join([HEADING, "\n\n".join(blocks), ""])


if __name__ == "__main__":
    print(page(), end="")
