"""The ratios as an SVG bar chart. The bars start at 1, on a logarithmic scale."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape

from .results import Result, Verdict, format_ratio

# In pixels.
MARGIN = 16
LINE_HEIGHT = 18
CHARACTER_WIDTH = 7.3
PLOT_WIDTH = 448
ANNOTATION_WIDTH = 250
HEADER_HEIGHT = 92
# The scale is limited to these powers of two, so that one outlier cannot compress the other bars.
MIN_EXPONENT, MAX_EXPONENT = -6, 4

# The chart has its own background, because a page's theme may differ from the system's.
STYLE = """
text { font: 12px system-ui, sans-serif; fill: #1f2328 }
.name { font-family: ui-monospace, monospace } .strong { font-weight: 600 }
.page { fill: #ffffff } .faint { fill: #59636e } .grid { stroke: #d8dee4 } .mark { stroke: #1f2328 }
.met { fill: #54a0e8 } .level { fill: #a5afb9 } .worse { fill: #a86a00 } .missed { fill: #cf222e }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 }
  .page { fill: #0d1117 } .faint { fill: #9198a1 } .grid { stroke: #30363d }
  .mark { stroke: #e6edf3 }
  .met { fill: #2f74c8 } .level { fill: #656c76 } .worse { fill: #d29922 } .missed { fill: #f85149 }
}
"""
TITLE = "gyre's result divided by the best peer's. Lower is better."
LEGEND = {"met": "met, or better", "level": "level", "worse": "worse", "missed": "missed"}
VERDICT_STYLES = {
    Verdict.MET: "met", Verdict.BETTER: "met", Verdict.LEVEL: "level", Verdict.WORSE: "worse",
    Verdict.MISSED: "missed", Verdict.FAILED: "missed", Verdict.NOT_MEASURED: "level",
}


@dataclass(frozen=True)
class Scale:
    left_x: float
    min_exponent: int
    max_exponent: int

    def compute_x(self, ratio: float) -> float:
        exponent = math.log2(min(max(ratio, 2.0**self.min_exponent), 2.0**self.max_exponent))
        fraction = (exponent - self.min_exponent) / (self.max_exponent - self.min_exponent)
        return self.left_x + PLOT_WIDTH * fraction


def fit_scale(results: Sequence[Result], left_x: float) -> Scale:
    values = [
        value
        for result in results
        if (ratio := result.displayed_ratio)
        for value in (ratio.lower, ratio.upper, result.target_ratio)
    ]
    exponents = [-1, 1, *(math.log2(value) for value in values if value and value > 0)]
    return Scale(
        left_x,
        max(math.floor(min(exponents)), MIN_EXPONENT),
        min(math.ceil(max(exponents)), MAX_EXPONENT),
    )


# In the drawing functions, `y` is the vertical centre of a line of the chart.


def draw_text(x: float, y: float, content: str, style: str = "", anchor: str = "start") -> str:
    position = f'x="{x:.1f}" y="{y + 4}" text-anchor="{anchor}"'
    return f'<text {position} class="{style}">{escape(content)}</text>'


def draw_bar(x1: float, x2: float, y: float, style: str) -> str:
    size = f'width="{max(abs(x2 - x1), 2):.1f}" height="10"'
    return f'<rect x="{min(x1, x2):.1f}" y="{y - 5}" {size} class="{style}"/>'


def draw_vertical_line(x: float, top: float, bottom: float, style: str, width: int = 1) -> str:
    return f'<path d="M{x:.1f} {top}V{bottom}" stroke-width="{width}" class="{style}"/>'


def draw_quartile_line(x1: float, x2: float, y: float) -> str:
    return f'<path d="M{x1:.1f} {y}H{x2:.1f}" class="mark"/>'


def draw_target_mark(x: float, y: float) -> str:
    return draw_vertical_line(x, y - 7, y + 7, "mark", 3)


def draw_legend(y: float) -> Iterator[str]:
    x = MARGIN
    for style, meaning in LEGEND.items():
        yield draw_bar(x, x + 16, y, style)
        yield draw_text(x + 22, y, meaning)
        x += 50 + 6 * len(meaning)
    yield draw_quartile_line(x, x + 16, y)
    yield draw_text(x + 22, y, "quartiles")
    yield draw_target_mark(x + 108, y)
    yield draw_text(x + 118, y, "target")


def draw_axis(scale: Scale, top: float, bottom: float) -> Iterator[str]:
    for exponent in range(scale.min_exponent, scale.max_exponent + 1):
        x = scale.compute_x(2.0**exponent)
        label = f"1/{2**-exponent}" if exponent < 0 else str(2**exponent)
        yield draw_vertical_line(x, top, bottom, "grid" if exponent else "mark")
        for y in (top - LINE_HEIGHT / 2, bottom + LINE_HEIGHT / 2):
            yield draw_text(x, y, label, "faint", "middle")


def draw_result(result: Result, scale: Scale, y: float) -> Iterator[str]:
    ratio, style = result.displayed_ratio, VERDICT_STYLES[result.verdict]
    emphasis = f"strong {style}" if result.is_highlighted else ""
    right_x = scale.left_x + PLOT_WIDTH
    yield draw_text(scale.left_x - 10, y, result.row.label, f"name {emphasis}", "end")
    if ratio and result.best_peer:
        yield draw_bar(scale.compute_x(1), scale.compute_x(ratio.median), y, style)
        yield draw_quartile_line(scale.compute_x(ratio.lower), scale.compute_x(ratio.upper), y)
        yield draw_text(right_x + 50, y, format_ratio(ratio.median), emphasis, "end")
        yield draw_text(right_x + 116, y, result.best_peer.name, "faint")
        if result.target_ratio is not None:
            yield draw_target_mark(scale.compute_x(result.target_ratio), y)
    # The verdict is also text, for readers who cannot distinguish the colours.
    yield draw_text(right_x + 60, y, result.verdict.value, emphasis)


def draw_chart(groups: Mapping[str, Sequence[Result]]) -> str:
    """Shows each row that has a ratio, or that missed its target or failed."""
    visible_groups = {
        name: [result for result in results if result.displayed_ratio or result.is_highlighted]
        for name, results in groups.items()
    }
    visible_results = [result for results in visible_groups.values() for result in results]
    label_length = max([10, *(len(result.row.label) for result in visible_results)])
    scale = fit_scale(visible_results, 2 * MARGIN + CHARACTER_WIDTH * label_length)

    body, y = [], HEADER_HEIGHT
    for name, results in visible_groups.items():
        if results:
            body.append(draw_text(MARGIN, y, name, "strong"))
            y += LINE_HEIGHT
        for result in results:
            body += draw_result(result, scale, y)
            y += LINE_HEIGHT

    width = round(scale.left_x + PLOT_WIDTH + ANNOTATION_WIDTH)
    height = y + LINE_HEIGHT + MARGIN // 2
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}">',
        f"<title>{escape(TITLE)}</title>",
        f"<style>{STYLE}</style>",
        '<rect width="100%" height="100%" rx="6" class="page"/>',
        draw_text(MARGIN, 22, TITLE, "strong"),
        *draw_legend(46),
        *draw_axis(scale, HEADER_HEIGHT - LINE_HEIGHT // 2, y - LINE_HEIGHT // 4),
        *body,
        "</svg>\n",
    ])
