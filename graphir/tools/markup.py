"""Builds HTML and SVG as trees, so that no name from a model can become markup."""

from xml.etree.ElementTree import Element, SubElement

from graphir.tools.text import printable


def add(parent: Element, tag: str, text: str = "", **attributes: str | float) -> Element:
    """A new last child. `class_` and `font_size` stand for `class` and `font-size`."""
    element = SubElement(parent, tag)
    element.text = "\n".join(map(printable, text.split("\n")))
    for key, value in attributes.items():
        written = printable(value) if isinstance(value, str) else f"{round(value, 1):.10g}"
        element.set(key.rstrip("_").replace("_", "-"), written)
    return element
