"""Paints boxes and arrows as SVG."""

import math
from collections import Counter
from collections.abc import Sequence
from xml.etree.ElementTree import Element, tostring

from rich.cells import cell_len

from graphir.display.boxes import Box, Colour, backend_colours
from graphir.display.layout import BOX_HEIGHT, COLUMN_GAP, Column, Layout, lay_out
from graphir.display.markup import add
from graphir.display.text import counted, duration, printable, shortened
from graphir.errors import UnsupportedError

_MOST_BOXES_IN_A_NOTEBOOK = 1000
_MARGIN = 16
_LEGEND_HEIGHT = 26
_LINK_RADIUS = 8
_PADDING = 8
_NARROWEST_BOX = 150
_LONGEST_NAME = 30
# Generous averages for a character of a title and of small print, as fonts vary.
_TITLE_WIDTH, _SMALL_WIDTH = 7.0, 5.6
_INK, _FAINT_INK, _ARROW_INK, _TIME_INK = "#16191d", "#4f5761", "#6b7480", "#c92a2a"


def svg_for_a_notebook(boxes: Sequence[Box], arrows: Sequence[tuple[int, int]]) -> str | None:
    """None makes a notebook show text instead."""
    try:
        return to_svg(boxes, arrows) if len(boxes) <= _MOST_BOXES_IN_A_NOTEBOOK else None
    except UnsupportedError:
        return None


def to_svg(boxes: Sequence[Box], arrows: Sequence[tuple[int, int]]) -> str:
    return tostring(svg_element(boxes, arrows), encoding="unicode")


def svg_element(
    boxes: Sequence[Box], arrows: Sequence[tuple[int, int]], linked: bool = False
) -> Element:
    """If `linked`, a click on box number n leads to #layer-n."""
    svg = add(Element("page"), "svg", xmlns="http://www.w3.org/2000/svg", font_size=10)
    svg.set("font-family", "Helvetica, Arial, 'Liberation Sans', sans-serif")
    add(svg, "rect", width="100%", height="100%", fill="white")
    colours = backend_colours(boxes)
    width, height = _paint_legend(svg, boxes, colours)
    if boxes:
        layout = lay_out(_widths(boxes), arrows)
        painter = _Painter(boxes, layout, colours, linked)
        columns = layout.columns()
        x, y = float(_MARGIN), height + 2 * _LINK_RADIUS * (len(columns) > 1)
        for column in columns:
            shift = f"translate({x - column.left:.1f} {y - column.top:.1f})"
            painter.paint(add(svg, "g", transform=shift), column)
            x += column.right - column.left + COLUMN_GAP
        width = max(width, x - COLUMN_GAP)
        height = 2 * y - height + max(column.bottom - column.top for column in columns)
    width, height = round(width + _MARGIN), round(height + _MARGIN)
    svg.attrib |= {"width": str(width), "height": str(height), "viewBox": f"0 0 {width} {height}"}
    return svg


def _paint_legend(
    svg: Element, boxes: Sequence[Box], colours: dict[str | None, Colour]
) -> tuple[float, float]:
    """Returns its bottom right corner."""
    x = float(_MARGIN)
    counts = Counter(box.backend for box in boxes if box.backend)
    for backend, count in counts.most_common():
        fill, line = colours[backend]
        add(svg, "rect", x=x, y=_MARGIN, width=14, height=14, rx=3, fill=fill, stroke=line)
        text = f"{backend}: {counted(count, 'layer')}"
        add(svg, "text", text, x=x + 20, y=_MARGIN + 11, font_size=12, fill=_INK)
        x += 30 + _TITLE_WIDTH * cell_len(text)
    return x, _MARGIN + _LEGEND_HEIGHT * bool(counts)


class _Painter:
    def __init__(
        self, boxes: Sequence[Box], layout: Layout, colours: dict[str | None, Colour], linked: bool
    ) -> None:
        self._boxes, self._layout, self._colours, self._linked = boxes, layout, colours, linked
        self._slowest = max(box.seconds or 0 for box in boxes)
        self._longest_bar = min(layout.widths) - 2 * _PADDING
        self._links: dict[int, int] = {}
        """The number that each arrow shows where it leaves a column, and where it comes back."""

    def paint(self, group: Element, column: Column) -> None:
        top, bottom, left, right = column
        frame = {"x": left, "y": top, "width": right - left, "height": bottom - top}
        window = add(group, "svg", **frame, fill="none", stroke=_ARROW_INK)
        window.set("viewBox", " ".join(window.attrib[key] for key in frame))
        for start, *rest in self._layout.curves:
            if start[1] < bottom and rest[-1][1] > top:
                points = " ".join(f"{x:.0f} {y:.0f}" for x, y in rest)
                add(window, "path", d=f"M{start[0]:.0f} {start[1]:.0f}C{points}")
                (x, y), (before_x, before_y) = rest[-1], rest[-3]
                back = complex(before_x - x, before_y - y) or -1j
                wings = (complex(x, y) + back / abs(back) * (6 + side * 3j) for side in (-1, 1))
                corners = " ".join(f"{wing.real:.1f},{wing.imag:.1f}" for wing in wings)
                add(window, "polygon", points=f"{x:.0f},{y:.0f} {corners}", fill=_ARROW_INK)
        self._paint_links(group, top, -_LINK_RADIUS)
        self._paint_links(group, bottom, _LINK_RADIUS)
        for number, (_, y) in enumerate(self._layout.centres):
            if top < y < bottom:
                self._paint_box(group, number)

    def _paint_links(self, group: Element, cut: float, outward: float) -> None:
        for arrow, x in sorted(self._layout.crossings(cut).items(), key=lambda item: item[1]):
            number, y = self._links.setdefault(arrow, len(self._links) + 1), cut + outward
            add(group, "circle", cx=x, cy=y, r=_LINK_RADIUS, fill="white", stroke=_ARROW_INK)
            add(group, "text", str(number), x=x, y=y + 3.5, text_anchor="middle", fill=_FAINT_INK)

    def _paint_box(self, parent: Element, number: int) -> None:
        box, width = self._boxes[number], self._layout.widths[number]
        x, y = self._layout.centres[number]
        if self._linked and not box.is_port:
            parent = add(parent, "a", href=f"#layer-{number}")
        corner = f"translate({x - width / 2:.0f} {y - BOX_HEIGHT / 2:.0f})"
        group = add(parent, "g", transform=corner, fill=_FAINT_INK)
        add(group, "title", _tooltip(box))
        fill, line = Colour("white", _INK) if box.is_port else self._colours[box.backend]
        fill = "white" if box.seconds == 0 else fill
        radius = 14 if box.is_port else 5
        add(group, "rect", width=width, height=BOX_HEIGHT, rx=radius, fill=fill, stroke=line)
        heading, time, name, shape = _texts(box)
        right = width - _PADDING
        add(group, "text", heading, x=_PADDING, y=15, font_size=12, font_weight="bold", fill=_INK)
        add(group, "text", name, x=_PADDING, y=29)
        add(group, "text", shape, x=right, y=29, text_anchor="end")
        if box.seconds:
            add(group, "text", time, x=right, y=15, text_anchor="end", fill=_TIME_INK)
            bar = max(1, self._longest_bar * box.seconds / self._slowest)
            add(group, "rect", x=_PADDING, y=BOX_HEIGHT - 5, width=bar, height=3, fill=_TIME_INK)


def _texts(box: Box) -> tuple[str, str, str, str]:
    """For the four corners, in reading order."""
    name, title = shortened(box.name, _LONGEST_NAME), printable(box.title)
    heading, below = (name, title) if box.is_port else (title, name)
    shape, *others = box.shape.split(", ")
    shape = shortened(shape, _LONGEST_NAME) + ", …" * bool(others)
    return heading, duration(box.seconds) if box.seconds else "", below, shape


def _widths(boxes: Sequence[Box]) -> list[float]:
    """Equal boxes line up, which is easier on the eye. Only the widest few stand out."""
    needed = [_needed_width(box) for box in boxes]
    usual = sorted(needed)[len(needed) * 95 // 100 - 1]
    return [max(width, usual) for width in needed]


def _needed_width(box: Box) -> float:
    heading, time, name, shape = map(cell_len, _texts(box))
    lines = heading * _TITLE_WIDTH + time * _SMALL_WIDTH, (name + shape) * _SMALL_WIDTH
    return math.ceil(max(max(lines) + 3 * _PADDING, _NARROWEST_BOX))


def _tooltip(box: Box) -> list[str]:
    lines = [box.name, f"{box.title} on {box.backend}" if box.backend else box.title, box.shape]
    if len(box.origins) > 1:
        lines.append(f"stands for {', '.join(box.origins)}")
    lines += [f"{backend} {reason}" for backend, reason in box.refusals.items()]
    return lines
