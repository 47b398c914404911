"""Builds HTML and SVG as trees, so that no name from a model can become markup."""

from xml.etree.ElementTree import Element, SubElement

from graphir.display.text import printable


def add(
    parent: Element, tag: str, text: str | list[str] = "", /, **attributes: str | float
) -> Element:
    """A new last child, with a line or several. `class_` and `font_size` lose their underscores."""
    element = SubElement(parent, tag)
    element.text = "\n".join(map(printable, [text] if isinstance(text, str) else text))
    for key, value in attributes.items():
        written = printable(value) if isinstance(value, str) else f"{round(value, 1):.10g}"
        element.set(key.rstrip("_").replace("_", "-"), written)
    return element
