"""Rewrite the table at the end of docs/mxnet.md from the registry."""

from pathlib import Path

from minigraph.graph.registry import OPERATORS

PAGE = Path(__file__).parent.parent / "docs/mxnet.md"
HEADING = "| Family | Operators |\n|---|---|\n"


def table() -> str:
    families: dict[str, list[str]] = {}
    for operator in dict.fromkeys(OPERATORS.values()):
        aliases = [f"`{k}`" for k, v in OPERATORS.items() if v is operator and k != operator.name]
        text = f"`{operator.name}`" + (f" ({', '.join(aliases)})" if aliases else "")
        module = operator.__module__
        family = module.rpartition(".")[2] if ".ops." in module else "other"
        families.setdefault(family, []).append(text)
    rows = (f"| {family} | {', '.join(names)} |\n" for family, names in sorted(families.items()))
    return HEADING + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(HEADING)[0] + table())
