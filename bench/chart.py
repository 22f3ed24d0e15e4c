"""Draws Rondel's gains as an SVG bar chart with a logarithmic axis."""

import math
from collections.abc import Mapping
from html import escape

Groups = Mapping[str, Mapping[str, tuple[float, float]]]  # by group title and case: the two gains

_COLORS = ("#1f5fa8", "#e69f00")
_ROW, _TOP, _LEVEL, _PER_DOUBLING, _WIDTH = 18, 58, 250, 130, 740


def _x(gain: float) -> float:
    return round(_LEVEL + _PER_DOUBLING * math.log2(gain), 1)


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(words)}</text>'


def _bar(left: float, right: float, y: float, color: str) -> str:
    return f'<rect x="{min(left, right)}" y="{y}" width="{abs(right - left):.1f}" height="6" fill="{color}"/>'


def draw(groups: Groups, legend: tuple[str, str]) -> str:
    height = _TOP + _ROW * sum(len(cases) + 1 for cases in groups.values()) + 10
    parts = [_text(10, 20, "Rondel's speed over the fastest peer's", 'font-size="14" font-weight="bold"')]
    for left, words, color in zip((500, 620), legend, _COLORS, strict=True):
        parts += [_bar(left, left + 20, 13, color), _text(left + 26, 20, words)]
    for tick in (1, 1.5, 2, 3, 4, 6, 8):
        parts += [
            _text(_x(tick), _TOP - 12, f"{tick}\N{MULTIPLICATION SIGN}", 'text-anchor="middle"'),
            f'<path d="M{_x(tick)} {_TOP - 6}V{height - 10}" stroke="{"#444" if tick == 1 else "#ddd"}"/>',
        ]
    y = _TOP - 6
    for title, cases in groups.items():
        parts.append(_text(10, y := y + _ROW, title, 'font-weight="bold"'))
        for name, gains in cases.items():
            parts.append(_text(22, y := y + _ROW, name))
            parts += [_bar(_LEVEL, _x(gain), y - 10 + 6 * k, _COLORS[k]) for k, gain in enumerate(gains)]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}"',
            ' font-family="sans-serif" font-size="12">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
