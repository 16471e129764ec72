"""Tables and findings on the terminal. Nothing here is read as markup."""

from collections.abc import Sequence
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from unfading.data.text import printable
from unfading.report.analysis import Chapter
from unfading.report.findings import caveats, findings, number, problems
from unfading.report.published import published_note, published_table
from unfading.report.tables import comparison_table, score_table

WIDTH = 100  # of tables in a file or a pipe
TEXT_COLUMNS = ("verdict", "classes", "settings", "agrees")


def say(text: str = "", *, error: bool = False, style: str = "") -> None:
    Console(stderr=error).print(Text(printable(text), style), soft_wrap=True)


def show_table(header: Sequence[str], rows: Sequence[Sequence[str]], names: int = 1) -> None:
    """A table too wide for the terminal is shown in parts, so no figure is cut."""
    console = Console()
    console.width = console.width if console.is_terminal else WIDTH
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]

    def width(i: int) -> int:
        lines = (line for row in cells for line in row[i].split("\n"))
        return min(max(map(cell_len, lines)), max(console.width // 2, 20)) + 2

    if sum(map(width, range(len(header)))) - 2 > console.width:
        cells[0] = ["\n".join(title.rsplit(" ", 1)) for title in cells[0]]
    widths = [width(i) for i in range(len(header))]
    parts: list[list[int]] = [list(range(names))]
    for i in range(names, len(header)):
        with_it = range(i, i + 1 + (list(header[i + 1 : i + 2]) == ["published"]))
        needed = sum(widths[j] for j in (*parts[-1], *with_it)) - 2
        if len(parts[-1]) > names and needed > console.width:
            parts.append(list(range(names)))
        parts[-1].append(i)
    for part in parts:
        table = RichTable(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
        )
        for i in part:
            is_text = i < names or header[i] in TEXT_COLUMNS
            table.add_column(
                Text(cells[0][i]), justify="left" if is_text else "right", overflow="fold"
            )
        for row in cells[1:]:
            table.add_row(*(Text(row[i]) for i in part))
        console.print(table)
        console.print()


def show_results(chapters: Sequence[Chapter], with_comparisons: bool = False) -> None:
    for chapter in chapters:
        for section in chapter.sections:
            say(": ".join(filter(None, (chapter.title, section.stream))), style="bold")
            if section.published or section.quoted:
                table = published_table(section)
                show_table(table.header, table.rows)
                say(published_note(section))
            if not section.published or section.rank:
                table = score_table([section], brief=True)
                show_table(table.header, table.rows, table.names)
            if section.comparisons and (
                section.baseline
                or (with_comparisons and not section.published and len(section.comparisons) <= 10)
            ):
                table = comparison_table(section.comparisons)
                show_table(table.header, table.rows, table.names)
            for sentence in findings(section):
                say(sentence)
            for sentence in caveats(section):
                say(sentence, style="dim")
            say()
    show_problems(chapters)


def show_problems(chapters: Sequence[Chapter]) -> None:
    sections = [section for chapter in chapters for section in chapter.sections]
    for line in dict.fromkeys(line for section in sections for line in problems(section)):
        say(line, error=True, style="yellow")


def show_scores(scores: dict[str, Any], only_warnings: bool = False) -> None:
    if not only_warnings:
        tasks = scores.get("tasks", [])
        if 0 < len(tasks) <= 12:
            rows = zip(tasks, scores["matrix"], strict=True)
            cells = [[task, *("" if s is None else number(s) for s in row)] for task, row in rows]
            show_table(["after", *tasks], cells)
        defined = [
            [key, number(value)] for key, value in scores["metrics"].items() if value is not None
        ]
        show_table(["metric", "value"], defined)
    say_warnings(scores["warnings"])


def say_warnings(warnings: Sequence[str]) -> None:
    for warning in warnings:
        say(f"Warning: {warning}", error=True, style="yellow")
