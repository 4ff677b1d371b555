"""Where a planner shows what it thinks."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from planner.scene.frames import box_corners
from planner.scene.ragged import Ragged, offsets_of
from planner.scoring.drawings import Drawings, Mark
from planner.support.errors import describe
from planner.support.kernels import leaf
from planner.support.terminal import printable

MOST_POINTS = 2000  # a step
MOST_LAYERS = 32
_LONGEST_TEXT = 80
_POINTS_A_MARK = 2  # what a mark counts for beside its points, as it takes about that much room
_LETTERS_A_POINT = 8
_LOSER_WEIGHT = 0.3

Method = TypeVar("Method", bound=Callable[..., None])


class _Marks(NamedTuple):
    """Those of one call."""

    sample: int
    layer: int
    kind: Mark
    values: np.ndarray
    lengths: list[int]
    points: np.ndarray
    texts: Sequence[str]


def _harmless(method: Method) -> Method:
    """A score must not depend on whether drawings are kept, so a bad one becomes a note."""

    @wraps(method)
    def guarded(self: "Sketchpad", *arguments: Any, **keywords: Any) -> None:
        if self:
            try:
                method(self, *arguments, **keywords)
            except Exception as error:
                self._notes[f"draw.{method.__name__} was left out ({describe(error)[:200]})"] += 1

    return cast(Method, guarded)


class Sketchpad:
    """Takes drawings of the present step, in the world frame. It is false if they are not being kept.

    A `layer` is a name that the player can show or hide. `weights`, from 0 to 1, make some marks stand out.
    """

    def __init__(self, is_kept: bool, notes: Counter[str]) -> None:
        self._is_kept, self._notes = is_kept, notes
        self._marks: list[_Marks] = []
        self._layers: dict[str, int] = {}
        self._turn_to(0)

    def __bool__(self) -> bool:
        return self._is_kept

    @_harmless
    def lines(self, layer: str, lines: Any, weights: ArrayLike = 1.0) -> None:
        """One line of [points, 2], or several. Further columns are ignored."""
        if isinstance(lines, np.ndarray) and lines.ndim == 3:
            self._add(layer, Mark.LINE, _xy(lines), [lines.shape[1]] * len(lines), weights)
        elif len(lines):
            several = [_xy(line) for line in ([lines] if np.ndim(lines[0]) == 1 else lines)]
            self._add(layer, Mark.LINE, np.concatenate(several), list(map(len, several)), weights)

    @_harmless
    def boxes(self, layer: str, poses: ArrayLike, sizes: ArrayLike, weights: ArrayLike = 1.0) -> None:
        """Each has its centre's x, y and heading, and a length and width."""
        if np.size(poses):
            poses = np.atleast_2d(np.asarray(poses, np.float64))
            corners = box_corners(poses[:, :2], poses[:, 2], np.atleast_2d(sizes))
            self._add(layer, Mark.LINE, _xy(corners[:, [0, 1, 2, 3, 0]]), [5] * len(poses), weights)

    @_harmless
    def points(self, layer: str, points: ArrayLike) -> None:
        xy = _xy(points)
        self._add(layer, Mark.POINTS, xy, [len(xy)], 1.0)

    @_harmless
    def text(
        self, layer: str, points: ArrayLike, texts: str | Sequence[str], weights: ArrayLike = 1.0
    ) -> None:
        """A text at a point, or one at each of several."""
        xy, words = _xy(points), [_one_line(text) for text in ([texts] if isinstance(texts, str) else texts)]
        if len(xy) != len(words):
            raise ValueError("it needs a text for each point")
        self._add(layer, Mark.TEXT, xy, [1] * len(xy), weights, words)

    @_harmless
    def ranking(
        self, layer: str, lines: Any, names: Sequence[str], scores: ArrayLike, reasons: Sequence[str]
    ) -> None:
        """Candidates, from the chosen one down. The player draws their lines, and lists them with why each lost."""
        rows = zip(names, np.asarray(scores, np.float64).tolist(), reasons, strict=True)
        texts = [f"{_one_line(name)}\t{score:.3f}\t{_one_line(reason)}" for name, score, reason in rows]
        if len(lines) != len(texts):
            raise ValueError("it needs a name for each line")
        marks = len(self._marks)
        self.lines(layer, lines, np.where(np.arange(len(texts)), _LOSER_WEIGHT, 1.0))
        if len(self._marks) > marks:  # a text with no point is an entry of the list
            self._add(layer, Mark.TEXT, np.empty((0, 2)), [0] * len(texts), 1.0, texts)

    @_harmless
    def value(self, name: str, value: float) -> None:
        """A number, which the player shows at its step and plots over time."""
        self._add(name, Mark.VALUE, np.empty((0, 2)), [0], float(value))

    def _add(
        self,
        layer: str,
        kind: Mark,
        xy: np.ndarray,
        lengths: list[int],
        values: Any,
        texts: Sequence[str] = (),
    ) -> None:
        values, name = np.full(len(lengths), values, np.float64), _one_line(layer)
        if not _are_finite(xy, values):
            raise ValueError("it has numbers that are not finite")
        cost = len(xy) + _POINTS_A_MARK * len(lengths) + sum(map(len, texts)) // _LETTERS_A_POINT
        if cost > self._room:
            raise ValueError(f"a step has room for {MOST_POINTS:,} points")
        if name not in self._layers and len(self._layers) == MOST_LAYERS:
            raise ValueError(f"a scenario has room for {MOST_LAYERS} layers and values")
        if lengths:
            self._room -= cost
            number = self._layers.setdefault(name, len(self._layers))
            self._marks.append(_Marks(self._sample, number, kind, values, lengths, xy, texts))

    def _turn_to(self, sample: int) -> None:
        """Starts a step, or starts it again."""
        self._sample, self._room = sample, MOST_POINTS
        while self._marks and self._marks[-1].sample == sample:
            self._marks.pop()

    def _drawings(self) -> Drawings:
        if not self._marks:
            return Drawings.none()
        samples, layers, kinds, values, lengths, points, texts = zip(*self._marks, strict=True)
        counts, words = list(map(len, lengths)), "\n".join(text for some in texts for text in some)
        kind, value = np.repeat(np.array(kinds, np.int8), counts), np.concatenate(values)
        return Drawings(
            np.repeat(np.array(samples, np.int32), counts),
            np.repeat(np.array(layers, np.int8), counts),
            kind,
            np.where(kind == Mark.VALUE, value, value.clip(0, 1)),
            Ragged(offsets_of([length for some in lengths for length in some]), np.concatenate(points)),
            np.frombuffer(words.encode(), np.uint8),
            np.array(list(self._layers)),
        )


def _xy(points: Any) -> np.ndarray:
    """[points, 2], and a copy."""
    points = np.asarray(points)
    if points.size and (points.ndim == 0 or points.shape[-1] < 2):
        raise ValueError("a point needs an x and a y")
    return np.array(points[..., :2], np.float64, order="C").reshape(-1, 2)


@leaf
def _are_finite(xy: np.ndarray, values: np.ndarray) -> bool:
    finite = True
    for x, y in xy:
        finite &= math.isfinite(x) and math.isfinite(y)
    for value in values:
        finite &= math.isfinite(value)
    return finite


def _one_line(text: object) -> str:
    line = str(text)[:_LONGEST_TEXT]
    return line if line.isprintable() else printable(line).replace("\n", " ").replace("\t", " ")
