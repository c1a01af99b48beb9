"""Write docs/reference.md from the registry."""

import dataclasses
import re
from pathlib import Path

from minigraph.graph.attributes import Parameter, format_value, parameters
from minigraph.graph.op import Op
from minigraph.graph.registry import OPERATORS

PAGE = Path(__file__).parent.parent / "docs/reference.md"
INTRODUCTION = """# Operator reference

Each operator is `mx.sym.NAME` and `mx.nd.NAME`; `_contrib_X` is `mx.sym.contrib.X`. Aliases are in
brackets, and a parameter with no default is required. `minigraph ops NAME` also gives the
parameters' types. `tools/list_operators.py` writes this page from the registry.
"""
HEADING = "| Operator | Inputs | Parameters | What it does |\n|---|---|---|---|\n"


def setting(name: str, parameter: Parameter) -> str:
    required = parameter.default is dataclasses.MISSING
    text = f"`{name}`" if required else f"`{name}={format_value(parameter.default) or repr('')}`"
    choices = parameter.description.partition("one of ")[2].replace("'", "")
    return f"{text} ({choices})" if choices else text


def escaped(text: str) -> str:
    """Between backquotes, only a table's bar is markup."""
    plain = re.sub(r"(`.*?`)|[*<]", lambda match: match[1] or f"\\{match[0]}", text)
    return plain.replace("|", "\\|")


def row(operator: type[Op]) -> str:
    aliases = [f"`{k}`" for k, v in OPERATORS.items() if v is operator and k != operator.name]
    cells = (
        f"`{operator.name}`" + (f" ({', '.join(aliases)})" if aliases else ""),
        "any number" if operator.variadic else ", ".join(operator.arguments),
        ", ".join(setting(*pair) for pair in parameters(operator).items()),
        escaped(" ".join((operator.__doc__ or "").split())),
    )
    return f"| {' | '.join(cells)} |\n"


def page() -> str:
    families: dict[str, str] = {}
    for operator in dict.fromkeys(OPERATORS.values()):
        module = operator.__module__
        family = module.rpartition(".")[2] if ".ops." in module else "other"
        families[family] = families.get(family, HEADING) + row(operator)
    sections = (f"\n## {family.title()}\n\n{table}" for family, table in sorted(families.items()))
    return INTRODUCTION + "".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page())
