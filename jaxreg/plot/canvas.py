"""What the plots share: the axes, and text that is never read as a formula."""

from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes
lazy from matplotlib import pyplot  # servers can do without it

#: Keeps both mathtext and LaTeX away from a text, whatever the user's rcParams.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
# A longer name would take over a third of a default figure's width.
MAX_NAME_LENGTH = 28


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is None:
        return pyplot.subplots(layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    return ax


def read_names(names: Iterable[object] | None, p: int) -> list[str]:
    if names is None:
        return [f"x{j}" for j in range(p)]
    texts = [names] if isinstance(names, str) else [str(name) for name in names]
    if len(texts) != p:
        raise ValueError(f"names must have one name per column, {p}, not {len(texts)}.")
    return texts


def shortened(name: str) -> str:
    """One line, with both ends kept, since long names often differ only in their suffix."""
    name, half = " ".join(name.split()), MAX_NAME_LENGTH // 2
    return name if len(name) <= MAX_NAME_LENGTH else f"{name[: half - 1]}…{name[-half:]}"


def add_legend(ax: Axes, handles: list[Any], loc: Any) -> None:
    if handles:
        for text in ax.legend(handles=handles, loc=loc, fontsize="small").get_texts():
            text.set(**PLAIN)
