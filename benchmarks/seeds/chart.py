"""Draws the table of `throughput.py` as bars. It needs matplotlib."""

from __future__ import annotations

from pathlib import Path

_RIVALS = {
    "ours": ("opregistry", "#0b6bcb"),
    "compiled": ("torch.compile", "#e0a030"),
    "eager": ("eager PyTorch", "#9aa4ae"),
}
_BAR = 0.28


def draw(means: dict[str, dict[str, float]], title: str, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.2 + 0.46 * len(means)), layout="constrained")
    axes = figure.subplots()
    for place, (who, (label, colour)) in enumerate(_RIVALS.items()):
        rows = {
            row + (place - 1 if len(shares) == len(_RIVALS) else (place - 1) / 2) * _BAR: 100 * shares[who]
            for row, shares in enumerate(means.values())
            if who in shares
        }
        if rows:
            bars = axes.barh(list(rows), list(rows.values()), _BAR, color=colour, label=label)
            axes.bar_label(bars, fmt="%.0f", padding=2, fontsize=8)
    axes.set_yticks(range(len(means)), list(means))
    axes.set(ylim=(len(means) - 0.5, -0.5), xlabel="Forward plus backward, % of the speed of a copy")
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(title, fontsize=10)
    figure.legend(loc="outside lower center", ncols=len(_RIVALS), frameon=False)
    # Text stays text, and equal figures give equal files.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "opregistry"}):
        figure.savefig(path, metadata={"Date": None})
