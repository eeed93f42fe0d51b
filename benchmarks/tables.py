"""Select rows by the command's arguments, and print them as Markdown."""

import sys

IS_SMOKE_TEST = "--once" in sys.argv
"""Take one sample of each row at a reduced size, only to check that it runs."""
FILTERS = [argument.lower() for argument in sys.argv[1:] if argument != "--once"]


def is_selected(*titles: str) -> bool:
    """Return whether there are no arguments, or one is a substring of one of `titles`."""
    return not FILTERS or any(text in title.lower() for text in FILTERS for title in titles)


class Table:
    """A Markdown table. Its heading is printed with its first row."""

    def __init__(self, heading: str, *columns: str) -> None:
        self.heading, self.columns = heading, columns
        self.is_empty = True

    def is_row_selected(self, title: str) -> bool:
        """Return whether the arguments select this table or its row `title`."""
        return is_selected(self.heading, title)

    def print_row(self, title: str, *cells: str) -> None:
        """Print one row."""
        if self.is_empty:
            print(f"\n## {self.heading}\n\n| | {' | '.join(self.columns)} |")
            print("|" + " --- |" * (len(self.columns) + 1))
            self.is_empty = False
        print(f"| {' | '.join([title, *cells])} |", flush=True)


def format_number(value: float) -> str:
    """Format `value` with three significant digits, or as an integer from 100."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
