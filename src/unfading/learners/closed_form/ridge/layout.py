"""A bank's blocks gathered by kind, so that one row costs a few array operations."""

from typing import Any

import numpy as np

from unfading.contract import Array

Block = dict[str, Any]
Parts = list[tuple[Array, Array]]  # features' positions, and their values with a column a row


class Layout:
    def __init__(self, blocks: list[Block], groups: list[int]) -> None:
        ends = np.cumsum([_width(block) for block in blocks])
        places = np.split(np.arange(len(groups)), ends[:-1])
        self.by_kind: dict[str, list[tuple[Block, Array]]] = {}
        for block, own in zip(blocks, places, strict=False):
            is_lone = block["kind"] == "lines" and len(block["inputs"]) == 1
            self.by_kind.setdefault("lone" if is_lone else block["kind"], []).append((block, own))
        self.lone = self._places("lone"), [b["inputs"][0] for b, _ in self._of("lone")]
        self.constant = self._places("constant")
        self.straight = np.sort(np.r_[self.constant, self.lone[0], self._places("lines")])
        self._gather_waves()
        self._gather_indicators()

    def parts(self, x: Array, z: Array) -> Parts:
        """`x` are the rows, and `z` the same standardised."""
        parts = [(self.constant, np.ones((len(self.constant), len(z))))]
        parts.append((self.lone[0], z.T[self.lone[1]]))
        parts += [(places, _lines(block, z)) for block, places in self._of("lines")]
        if len(self.heights):
            points = z[:, self.waving].T
            angles = (self.frequencies @ points).astype(np.float32)  # its sine is 10 times faster
            at_rest = (self.at_rest @ points).astype(np.float32)
            for wave, places in ((np.sin, self.sines), (np.cos, self.cosines)):
                values = wave(angles)
                values[self.late] -= wave(at_rest)
                values *= self.heights
                parts.append((places, values))
        if len(self.indicators):
            matches = (x.T[self.cell_inputs] == self.cells[..., None]).all(axis=0)
            parts.append((self.indicators, matches * np.vstack([z.T, parts[0][1]])[self.slopes]))
        return parts

    def _of(self, kind: str) -> list[tuple[Block, Array]]:
        return self.by_kind.get(kind, [])

    def _places(self, kind: str) -> Array:
        return np.array([place for _, places in self._of(kind) for place in places], dtype=int)

    def _gather_waves(self) -> None:
        """A late wave is less its value where its first input rests, as on all earlier rows."""
        blocks = [block for block, _ in self._of("waves")]
        self.waving = sorted({i for block in blocks for i in block["inputs"]})
        counts = [len(block["frequencies"]) for block in blocks]
        self.frequencies, at_rest = np.zeros((2, sum(counts), len(self.waving)))
        for block, end, count in zip(blocks, np.cumsum(counts), counts, strict=True):
            rows, columns = slice(end - count, end), [*map(self.waving.index, block["inputs"])]
            self.frequencies[rows, columns] = block["frequencies"]
            at_rest[rows, columns[1:]] = block["frequencies"][:, 1:]
        self.late = np.flatnonzero(np.repeat([block["is_late"] for block in blocks], counts))
        self.at_rest = at_rest[self.late]
        self.heights = (np.repeat(counts, counts)[:, None] ** -0.5).astype(np.float32)
        halves = [places.reshape(2, -1) for _, places in self._of("waves")]
        self.sines, self.cosines = np.hstack([np.zeros((2, 0), dtype=int), *halves])

    def _gather_indicators(self) -> None:
        """A cell of one input is written as a cell of that input twice. Slope -1 is none."""
        each = [(b, cell) for b, _ in self._of("indicators") for cell in b["values"]]
        self.indicators = self._places("indicators")
        self.cell_inputs = np.array([[b["inputs"][k] for b, _ in each] for k in (0, -1)])
        self.cells = np.array([[cell[k] for _, cell in each] for k in (0, -1)])
        self.slopes = np.array([-1 if b["slope"] is None else b["slope"] for b, _ in each])


def _width(block: Block) -> int:
    if block["kind"] == "waves":
        return 2 * len(block["frequencies"])
    return len(block["values"]) if block["kind"] == "indicators" else int(block.get("width", 1))


def _lines(block: Block, z: Array) -> Array:
    lines = z[:, block["inputs"]].T
    if block["mixing"] is not None:
        mixed = np.zeros((block["width"], len(z)))
        np.add.at(mixed, block["mixing"], lines)
        lines = mixed
    return np.asarray(lines / np.sqrt(len(block["inputs"])))
