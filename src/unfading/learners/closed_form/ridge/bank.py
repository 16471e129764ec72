"""The features of `ridge`: lines, waves and indicators, in groups that each get one prior.

The first task decides most of the bank. The rest is kept for values that have not occurred and
for inputs that have not varied. What is added later is 0 on every earlier row, so the statistics
remain those of all rows under the final bank.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from unfading.contract import Array
from unfading.learners.closed_form.ridge.layout import Block, Layout
from unfading.learners.closed_form.ridge.screening import MOST_LEVELS, has_few_values, rank
from unfading.metrics.moments import centre_and_scale
from unfading.state.hashing import generator
from unfading.state.stateful import Stateful

# Length scales, in standard deviations of the task in which an input first varied.
SINGLE_SCALES, PAIR_SCALES, JOINT_SCALES = (0.15, 0.6, 2.0, 6.0), (1.4,), (2.5, 6.0)
# Shares of the bank. What the first task leaves is the reserve.
SHARES = {
    "lines": 0.3,
    "singles": 0.1,
    "pairs": 0.39,
    "pairs beside crosses": 0.15,
    "joint": 0.11,
    "crosses": 0.12,
    "waking": 0.06,
}
MOST_SINGLES, MOST_PAIRS, MOST_JOINT, MOST_SLOPES = 24, 20, 8, 6
CLEAR_GAIN = 4.0


class Bank(Stateful):
    transient = ("layout",)

    def __init__(self, inputs: int, size: int, seed: int) -> None:
        self.size, self.seed = size, seed
        self.centre, self.scale = np.zeros(inputs), np.ones(inputs)
        self.is_awake = np.zeros(inputs, dtype=bool)
        self.blocks: list[Block] = []
        self.groups: list[int] = []  # of each feature
        # The inputs whose cells get indicators, the input that multiplies them, and their group.
        self.indicated: list[tuple[list[int], int | None, int]] = []
        self.main_cells: list[int] = []
        self.leading: list[int] = []
        self.group_count = 0
        self.is_overfull = False

    def __len__(self) -> int:
        return len(self.groups)

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.blocks, self.groups)

    def features(self, x: Array) -> Array:
        z = ((x - self.centre) / self.scale).clip(-1e6, 1e6)
        features = np.empty((len(self), len(x)))
        for places, values in self.layout.parts(x, z):
            features[places] = values
        return features.T

    def add_inputs(self, count: int) -> None:
        """They have been 0 so far, like any input that has not varied yet."""
        self.centre = np.pad(self.centre, (0, count))
        self.scale = np.pad(self.scale, (0, count), constant_values=1)
        self.is_awake = np.pad(self.is_awake, (0, count))

    def extend(self, x: Array, y: Array) -> None:
        is_first = not self.blocks
        if is_first:
            self.centre = x[0].astype(np.float64)
        waking = np.flatnonzero(~self.is_awake & (x != self.centre).any(axis=0))
        self.is_awake[waking] = True
        if is_first:
            self._begin(x, y, waking)
        elif len(waking):
            self._wake(x, y, waking)
        self.indicated = [each for each in self.indicated if self._add_indicators(x, *each)]
        vars(self).pop("layout", None)

    def _begin(self, x: Array, y: Array, varying: Array) -> None:
        self.centre[varying], self.scale[varying] = centre_and_scale(x[:, varying])
        levels = {int(i): len(np.unique(x[:, i])) for i in varying}
        for i in (i for i, count in levels.items() if count == 2):
            self.scale[i] = np.ptp(x[:, i]) / 2  # a rare flag's deviation would blow it up
        order, gains = rank(x, y, varying)
        self._add({"kind": "constant"}, 1)
        self._add_lines(order)
        shaped = [i for i in order if levels[i] > 2][:MOST_SINGLES]
        self._add_waves([[i] for i in shaped], SINGLE_SCALES, "singles", most=12)

        def promise(pair: tuple[int, int]) -> tuple[float, int]:
            clear_gain = gains[pair] if gains[pair] > CLEAR_GAIN else 0.0
            return -clear_gain, order.index(pair[1])

        pairs = [list(pair) for pair in sorted(gains, key=promise)]
        discrete = [i for i in order if has_few_values(x[:, i])]
        crosses, room = [], SHARES["crosses"] * self.size
        for a, b in pairs:
            cells = levels[a] * levels[b]
            if gains[a, b] > CLEAR_GAIN and {a, b} <= set(discrete) and cells <= room:
                crosses.append([a, b])
                room -= cells
        # Crosses take their room from the waves over pairs.
        share = "pairs beside crosses" if crosses else "pairs"
        self._add_waves(
            [p for p in pairs if p not in crosses][:MOST_PAIRS], PAIR_SCALES, share, most=64
        )
        joint = {tuple(order[:count]) for count in (MOST_JOINT, 64) if len(order) > 2}
        self._add_waves(sorted(map(list, joint)), JOINT_SCALES, "joint", most=200)

        singles = [[i] for i in discrete if levels[i] > 2][:MOST_SINGLES]
        self.indicated = [(inputs, None, self._new_group()) for inputs in singles + crosses]
        self.leading, self.main_cells = order[:4], next(iter(crosses + singles), [])
        self._add_slopes(order)

    def _add_slopes(self, inputs: list[int]) -> None:
        """A slope for each cell of the main cross, as when a daily profile grows with the year."""
        others = (
            [i for i in inputs if i not in self.main_cells][:MOST_SLOPES] if self.main_cells else []
        )
        self.indicated += [(self.main_cells, i, self._new_group()) for i in others]

    def _wake(self, x: Array, y: Array, waking: Array) -> None:
        """Such an input's centre stays at its old constant, so its features were 0 until now."""
        for i in waking:
            moved = x[:, i] - self.centre[i]
            is_flag = len(np.unique(moved[moved != 0])) == 1
            self.scale[i] = np.abs(moved).max() / 2 if is_flag else moved[moved != 0].std()
        order = rank(x, y, waking)[0]
        self._add_lines(order)
        # A flag that is seldom set, such as that of a missing value, is worth no more than a line.
        common = [i for i in order if np.mean(x[:, i] != self.centre[i]) > 0.1][:MOST_JOINT]
        shaped = [[i] for i in common if len(np.unique(x[:, i])) > 2]
        self._add_waves(shaped, SINGLE_SCALES, "waking", most=12, is_late=True)
        pairs = [
            [i, j]
            for i in common
            for j in [*self.leading, *common]
            if j != i and (j < i or j not in common)
        ]
        self._add_waves(pairs[:MOST_PAIRS], PAIR_SCALES, "waking", most=64, is_late=True)
        self.leading = [*self.leading, *common][:4]
        self._add_slopes(common)

    def _add_lines(self, inputs: list[int]) -> None:
        """The most telling inputs get a prior each. Too many others are mixed into fewer."""
        for i in inputs[:MOST_SINGLES]:
            self._add({"kind": "lines", "inputs": [i], "mixing": None}, 1)
        if rest := inputs[MOST_SINGLES:]:
            width = max(min(len(rest), int(SHARES["lines"] * self.size), self.size - len(self)), 1)
            mixing = None if width == len(rest) else self._rng().integers(width, size=len(rest))
            self._add({"kind": "lines", "inputs": rest, "mixing": mixing, "width": width}, width)

    def _add_waves(
        self,
        sets: list[list[int]],
        scales: Sequence[float],
        share: str,
        most: int,
        is_late: bool = False,
    ) -> None:
        count = min(int(SHARES[share] * self.size / max(2 * len(sets) * len(scales), 1)), most)
        for inputs in sets:
            for scale in scales:
                waves = _frequencies(max(count, 1), len(inputs), self._rng())
                length = scale * np.sqrt(max(len(inputs) / 4, 1))
                block = {
                    "kind": "waves",
                    "inputs": inputs,
                    "frequencies": waves / length,
                    "is_late": is_late,
                }
                self._add(block, 2 * len(waves))

    def _add_indicators(self, x: Array, inputs: list[int], slope: int | None, group: int) -> bool:
        """False if new values went without features: then they must never get any later."""
        own = (block["values"].tolist() for block in self.blocks if block["group"] == group)
        known = {tuple(cell) for cells in own for cell in cells}
        new = [
            cell for cell in np.unique(x[:, inputs], axis=0).tolist() if tuple(cell) not in known
        ]
        if len(known) + len(new) > 2 * MOST_LEVELS ** len(inputs) or len(new) > self._room(
            "indicators"
        ):
            return False
        if new:
            block = {
                "kind": "indicators",
                "inputs": inputs,
                "values": np.array(new),
                "slope": slope,
            }
            self._add(block, len(new), group)
        return True

    def _add(self, block: Block, width: int, group: int | None = None) -> None:
        if width <= self._room(block["kind"]):
            group = self._new_group() if group is None else group
            self.blocks.append(block | {"group": group})
            self.groups += [group] * width

        elif block["kind"] == "lines":
            self.is_overfull = True

    def _room(self, kind: str) -> int:
        """Room is kept for a line of each input that has not varied yet."""
        kept = 0 if kind == "lines" else min(int((~self.is_awake).sum()), self.size // 10)
        return self.size - len(self) - kept

    def _new_group(self) -> int:
        self.group_count += 1
        return self.group_count - 1

    def _rng(self) -> np.random.Generator:
        return generator(self.seed, "bank", len(self.blocks))


def _frequencies(count: int, inputs: int, rng: np.random.Generator) -> Array:
    """Normal draws, as a Gaussian kernel asks, but spread evenly so that few go a long way."""
    from scipy.special import gammaincinv

    lengths = np.sqrt(2 * gammaincinv(inputs / 2, (np.arange(count) + rng.random()) / count))
    directions = rng.normal(size=(count, inputs))
    if inputs == 2:
        angles = np.pi * (rng.random() + np.arange(count) * (np.sqrt(5) - 1) / 2)
        directions = np.column_stack([np.cos(angles), np.sin(angles)])
    return np.asarray(directions * (lengths / np.linalg.norm(directions, axis=1))[:, None])
