"""A table of text in each format. Whatever a cell holds, it stays text."""

import io
import re
import shutil
from collections.abc import Sequence

Cells = Sequence[Sequence[str]]

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "±": r"$\pm$",
    "→": r"$\rightarrow$",
}


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def _numeric(rows: Cells, column: int) -> bool:
    return all(re.fullmatch(r"[-+\d,. ±]*", row[column]) for row in rows)


def terminal_table(
    header: Sequence[str], rows: Cells, title: str = "", notes: Sequence[str] = (), *, styled: bool
) -> str:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.ROUNDED, border_style="dim")
    for column, name in enumerate(header):
        table.add_column(Text(name), justify="right" if _numeric(rows, column) else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_printable(cell)) for cell in row))
    text = io.StringIO()
    console = Console(file=text, force_terminal=styled, width=shutil.get_terminal_size().columns if styled else 10_000)
    if title:
        console.print(Text(_printable(title), "bold"))
    console.print(table)
    for note in notes:
        console.print(Text(_printable(note)))
    return text.getvalue()


def markdown_table(header: Sequence[str], rows: Cells) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", _printable(cell)) for cell in cells) + " |\n"

    rule = "|" + "|".join("--:" if _numeric(rows, column) else "---" for column in range(len(header))) + "|\n"
    return line(header) + rule + "".join(map(line, rows))


def latex_table(header: Sequence[str], rows: Cells) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(_printable(cell).translate(str.maketrans(_LATEX)) for cell in cells) + r" \\"

    columns = "".join("r" if _numeric(rows, column) else "l" for column in range(len(header)))
    body = [r"\hline", line(header), r"\hline", *map(line, rows), r"\hline"]
    return "\n".join([rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}", ""])
