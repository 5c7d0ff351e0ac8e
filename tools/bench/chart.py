"""Draws the ratios in the JSON files of tools.bench.peers as an SVG bar chart.

python -m tools.bench.chart gpu.json cpu.json -o ratios.svg
"""

import argparse
import json
from html import escape
from pathlib import Path
from typing import Any

WIDTH, MARGIN, LINE = 760, 12, 22
BARS_LEFT, BARS_WIDTH = 330, 290
FASTER, SLOWER, INK = "#2b7bba", "#e08a3c", "#24292f"


def text(x: float, y: float, content: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 15}" {attributes}>{escape(content)}</text>'


def upright_line(x: float, top: int, bottom: int, attributes: str) -> str:
    return f'<path d="M{x:.1f} {top}V{bottom}" stroke="{INK}" {attributes}/>'


def draw(runs: list[dict[str, Any]]) -> str:
    groups = [(run["about"], [row for row in run["rows"] if row["ratio"] is not None]) for run in runs]
    groups = [(about, rows) for about, rows in groups if rows]
    if not groups:
        raise SystemExit("no row has a ratio to draw")
    scale = BARS_WIDTH / max(max(row["ratio"], row["target"]) for _, rows in groups for row in rows)
    y = MARGIN
    parts = [text(MARGIN, y, "rote's speed over the best peer's. The dashed line is the peer; ticks are targets.")]
    for about, rows in groups:
        y += LINE + 6
        parts.append(text(MARGIN, y, about.get("processor") or about.get("device", ""), 'font-weight="bold"'))
        top = y + LINE
        for row in rows:
            y += LINE
            ratio = row["ratio"]
            colour = FASTER if ratio >= 1 else SLOWER
            parts += [
                text(BARS_LEFT - 8, y, row["work"].replace("`", ""), 'text-anchor="end"'),
                f'<rect x="{BARS_LEFT}" y="{y + 4}" width="{ratio * scale:.1f}" height="14" fill="{colour}"/>',
                upright_line(BARS_LEFT + row["target"] * scale, y + 2, y + LINE - 2, 'stroke-width="2"'),
                text(BARS_LEFT + BARS_WIDTH + 12, y, f"{ratio:.2f}× {row['peer_name']}"),
            ]
        parts.append(upright_line(BARS_LEFT + scale, top - 4, y + LINE + 4, 'stroke-dasharray="3"'))
    size = f'width="{WIDTH}" height="{y + LINE + MARGIN}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="{INK}">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, nargs="+", help="one file for each device")
    parser.add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args()
    options.output.write_text(draw([json.loads(path.read_text()) for path in options.results]), encoding="utf-8")


if __name__ == "__main__":
    main()
