"""Bar charts side by side, as SVG."""

from collections.abc import Mapping, Sequence

_LABELS, _PANEL, _BAR, _ROW = 150, 330, 260, 28


def panels(titles: Sequence[str], rows: Mapping[str, Sequence[float]]) -> str:
    """Each row has a value for each title. Suisha's rows stand out."""
    width, height = _LABELS + _PANEL * len(titles), _ROW * (len(rows) + 2)
    parts = [f'<rect width="{width}" height="{height}" rx="8" fill="#fff"/>']
    for column, title in enumerate(titles):
        x, most = _LABELS + _PANEL * column, max(values[column] for values in rows.values())
        parts.append(f'<text x="{x}" y="{_ROW}" font-weight="600">{title}</text>')
        for line, (name, values) in enumerate(rows.items(), 2):
            y, length = _ROW * line, _BAR * values[column] / most
            colour = "#0b7285" if name.startswith("Suisha") else "#adb5bd"
            parts += [
                f'<text x="{_LABELS - 12}" y="{y}" text-anchor="end">{name}</text>' * (not column),
                f'<rect x="{x}" y="{y - 14}" width="{length:.1f}" height="18" fill="{colour}"/>',
                f'<text x="{x + length + 6:.0f}" y="{y}">{values[column]:,.0f}</text>',
            ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" fill="#212529" '
        f'font-family="sans-serif" font-size="13">\n{"".join(parts)}\n</svg>\n'
    )
