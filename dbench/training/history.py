"""The loss history, read from the device only now and then."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from dbench.models.contract import Losses

_ROWS = 500
_LONGEST_INTERVAL = 100


class Diverged(ArithmeticError):
    def __init__(self, step: int, cause: str) -> None:
        super().__init__(cause)
        self.step = step


class History:
    """Means over intervals of steps. Closing an interval is the loop's only wait for the device."""

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._interval = min(_LONGEST_INTERVAL, max(10, steps // _ROWS))
        self._names: list[str] = []
        self._pending: list[Tensor] = []
        self.rows: list[dict[str, float]] = []

    def add(self, step: int, losses: Losses) -> None:
        """Record the losses of step number `step`, counted from 1."""
        names = [
            "loss",
            *(f"loss_{index + 2}" for index in range(len(losses.objectives) - 1)),
            *losses.logged,
        ]
        if self._names and names != self._names:
            raise ValueError(f"loss() must give the same values at every step: {self._names}, then {names}")
        self._names = names
        values = (*losses.objectives, *losses.logged.values())
        self._pending.append(torch.stack([value.detach().float() for value in values]))
        if step % self._interval == 0 or step == self._steps:
            self.close_interval(step)

    def close_interval(self, step: int) -> None:
        if not self._pending:
            return
        values = torch.stack(self._pending).cpu().double()
        self._pending = []
        for row, column in (~values.isfinite()).nonzero().tolist():
            cause = f"diverged: {self._names[column]} is {values[row, column].item()}"
            raise Diverged(step - len(values) + row + 1, cause)
        self.rows.append({"step": step, **dict(zip(self._names, values.mean(0).tolist(), strict=True))})

    def state(self) -> dict[str, Any]:
        return {"names": self._names, "pending": self._pending, "rows": self.rows}

    def restore(self, state: Mapping[str, Any], device: torch.device) -> None:
        self._names, self.rows = state["names"], state["rows"]
        self._pending = [values.to(device) for values in state["pending"]]


def as_csv(rows: Sequence[Mapping[str, float]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list({name: None for row in rows for name in row}), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: f"{value:.8g}" for name, value in row.items()} for row in rows)
    return text.getvalue()
