"""The chart in `docs/performance.md`."""

import math
from html import escape

SERIES = [("Salt's mine", "#c2703d"), ("consul-mine", "#2a6fb0"), ("Consul's floor", "#9aa3ab")]
WIDTH, LEFT, TOP, DECADE, BAR, GROUP = 760, 16, 64, 150, 13, 70


def svg(title: str, rows: list[tuple[str, float, float, float]]) -> str:
    """A group of bars for each (label, Salt, ours, floor). The scale starts at half a millisecond."""
    height = TOP + GROUP * len(rows)
    parts = [
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        _text(LEFT, 22, title, 'font-weight="bold"'),
    ]
    for position, (name, colour) in enumerate(SERIES):
        parts += [_bar(LEFT + 130 * position, 33, BAR, colour), _text(LEFT + 130 * position + 18, 44, name)]
    for number, (label, *times) in enumerate(rows):
        top = TOP + GROUP * number
        parts.append(_text(LEFT, top + 10, label, 'font-family="monospace"'))
        for position, (time, (_, colour)) in enumerate(zip(times, SERIES, strict=True)):
            y, length = top + 16 + (BAR + 2) * position, max(1, round(DECADE * math.log10(2 * time)))
            parts += [
                _bar(LEFT, y, length, colour),
                _text(LEFT + length + 5, y + 11, f"{time:,.{int(time < 100)}f}"),
            ]
    frame = f'xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif"'
    return "\n".join([f'<svg {frame} font-size="12">', *parts, "</svg>\n"])


def _bar(x: int, y: int, length: int, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{length}" height="{BAR}" fill="{colour}"/>'


def _text(x: int, y: int, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(text)}</text>'
