"""Small DFAs, drawn in columns by their distance from the start."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch
from matplotlib.path import Path

from fpverify.interface.pictures.charts import COLOURS, shown, style
from fpverify.interface.pictures.dot import edges
from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.languages.dfa import Dfa

_RADIUS = 0.2
_SPACING = 1.25


def _places(automaton: Dfa) -> dict[int, Array]:
    places: dict[int, Array] = {}
    column, x = [automaton.start], 0
    while column:
        places |= {s: _SPACING * np.array([x, (len(column) - 1) / 2 - i]) for i, s in enumerate(column)}
        targets = (target for state in column for target in automaton.next[state].values())
        column, x = [target for target in dict.fromkeys(targets) if target not in places], x + 1
    return places


def _arrow(axes: Axes, points: list[Array], label: str = "") -> None:
    """A cubic curve, with its label in the middle."""
    path = Path(np.array(points), [Path.MOVETO, *[Path.CURVE4] * 3])
    axes.add_patch(
        FancyArrowPatch(path=path, arrowstyle="-|>", mutation_scale=11, color="#444444", linewidth=1)
    )
    x, y = np.array([1, 3, 3, 1]) @ np.array(points) / 8
    axes.update_datalim(np.array([(x, y + 0.15), (x, y - 0.15), points[0]]))
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    axes.text(x, y, shown(label, 20), ha="center", va="center", fontsize=9, bbox=backing if label else None)


def _draw(axes: Axes, automaton: Dfa, places: dict[int, Array]) -> None:
    def rim(state: int, towards: Array) -> Array:
        return np.asarray(
            places[state] + _RADIUS * (towards - places[state]) / np.hypot(*(towards - places[state]))
        )

    labels = edges(automaton)
    for (a, b), label in labels.items():
        way = places[b] - places[a]
        if a == b:
            controls = [places[a] + [side * 0.4, 0.65] for side in (-1, 1)]
        else:
            straight = 0 < way[0] < 1.5 * _SPACING and (b, a) not in labels
            aside = np.array([-way[1], way[0]]) * (
                0 if straight else -0.3 if way[0] > 1.5 * _SPACING else 0.25
            )
            controls = [places[a] + way * share + aside for share in (0.3, 0.7)]
        _arrow(axes, [rim(a, controls[0]), *controls, rim(b, controls[1])], label)
    _arrow(axes, [places[automaton.start] - [_RADIUS + gap, 0] for gap in (0.3, 0.2, 0.1, 0)])
    for state, (x, y) in places.items():
        accepts = state in automaton.accepting
        for radius in (_RADIUS, 0.8 * _RADIUS)[: 1 + accepts]:
            axes.add_patch(
                Circle((x, y), radius, facecolor=COLOURS["proved" if accepts else ""], edgecolor="black")
            )
        axes.text(x, y, str(state), ha="center", va="center", fontsize=9)
    axes.set(aspect="equal")
    axes.autoscale_view()
    axes.set_axis_off()


@style()
def automata(named: Mapping[str, Dfa]) -> Figure:
    places = [_places(automaton) for automaton in named.values()]
    widths, heights = (
        np.array([np.ptp(list(some.values()), axis=0) for some in places]) + np.array([1.2, 1.8])
    ).T
    figure = Figure((max(widths.sum(), 3), heights.max() + widths.max() / 6), layout="constrained")
    panels = figure.subplots(1, len(named), width_ratios=widths, squeeze=False)[0]
    for axes, (title, automaton), some in zip(panels, named.items(), places):
        _draw(axes, automaton, some)
        axes.set_title(shown(title, 120).replace(" (", "\n(", 1), fontsize=11)
    return figure
