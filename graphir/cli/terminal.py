"""Prints text that comes from files, with no markup or escape code taking effect."""

from rich.console import Console
from rich.text import Text

from graphir.display.text import printable


def say(*parts: str | tuple[str, str], stderr: bool = False) -> None:
    """Prints one line. A part is a text, or a text and its style."""
    console = Console(stderr=stderr, soft_wrap=True)
    line = Text()
    for part in parts:
        text, style = (part, "") if isinstance(part, str) else part
        encoded = printable(text).encode(console.encoding, "backslashreplace")
        line.append(encoded.decode(console.encoding), style)
    console.print(line)


def remark(kind: str, message: object) -> None:
    """Prints a note, a warning or an error, apart from the results."""
    first, *rest = str(message).split("\n")
    say((f"{kind}: ", "bold red" if kind == "error" else "yellow"), first, stderr=True)
    for line in rest:
        say(line, stderr=True)
