"""Finds text that overlaps other text or leaves its figure, as the figure is really drawn."""

from itertools import combinations
from unittest import mock

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text


def faults(figure):
    drawn, draw = {}, Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            drawn[text] = Text.get_window_extent(text, renderer).padded(-1)

    figure.set_dpi(144)
    with mock.patch.object(Text, "draw", record):
        FigureCanvasAgg(figure).draw()
    found = [
        f"{text.get_text()!r} leaves the figure"
        for text, box in drawn.items()
        if not (figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max))
    ]
    return found + [
        f"{one.get_text()!r} overlaps {other.get_text()!r}"
        for one, other in combinations(drawn, 2)
        if drawn[one].overlaps(drawn[other])
    ]
