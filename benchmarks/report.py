"""Tables for standard output and progress for standard error."""

import sys
from dataclasses import dataclass, field
from statistics import geometric_mean

Cell = str | int | float | None


@dataclass
class Table:
    title: str
    columns: dict[str, str]  # heading -> format specification
    rows: list[dict[str, Cell]] = field(default_factory=list)

    def add(self, *cells: Cell) -> None:
        self.rows.append(dict(zip(self.columns, cells, strict=True)))

    def add_geometric_means(self) -> None:
        """Append a row that averages the columns of ratios: those with ' / ' in the heading."""
        ratios = {name: [row[name] for row in self.rows if row[name]] for name in self.columns if " / " in name}
        if len(self.rows) > 1 and any(ratios.values()):
            means = [geometric_mean(ratios[name]) if ratios.get(name) else None for name in self.columns]
            self.add("geometric mean", *means[1:])

    def filled(self) -> list[dict[str, Cell]]:
        """The rows without the columns that are empty throughout, such as those of an absent solver."""
        names = [name for name in self.columns if any(row[name] is not None for row in self.rows)]
        return [{name: row[name] for name in names} for row in self.rows]

    def markdown(self) -> str:
        rows = self.filled()
        body = [["" if cell is None else f"{cell:{self.columns[name]}}" for name, cell in row.items()] for row in rows]
        lines = [list(rows[0]), *body]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        text = ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines]
        return "\n".join([f"### {self.title}", "", *text])


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
