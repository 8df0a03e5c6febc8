"""Markdown tables, and figures set against their targets."""

from collections.abc import Iterable, Sequence

TARGET_HEADER = ("", "measured", "target", "met")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column is text, the others figures."""
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def figure(value: float) -> str:
    """Three significant digits, or all those before the point."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def megabytes(size: float) -> str:
    return figure(size / 1e6)


def at_least(name: str, ratio: float, target: float) -> list[str]:
    return [name, f"{figure(ratio)}x", f"at least {target:g}x", "yes" if ratio >= target else "no"]


def at_most(name: str, ratio: float, target: float) -> list[str]:
    return [name, f"{figure(ratio)}x", f"at most {target:g}x", "yes" if ratio <= target else "no"]


def untargeted(name: str, ratio: float) -> list[str]:
    return [name, f"{figure(ratio)}x", "", ""]


def side_by_side(columns: dict[str, dict[str, float]]) -> str:
    """A column for each measurement, and a row for each of its figures."""
    names = dict.fromkeys(name for column in columns.values() for name in column if name != "measured")
    rows = (
        [name, *(figure(each[name]) if name in each else "" for each in columns.values())] for name in names
    )
    return table(["", *columns], rows)
