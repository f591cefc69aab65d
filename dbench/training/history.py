"""The history of a run: its losses, read from the device only now and then, and any scores on the way."""

import csv
import io
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from dbench.models.contract import Losses

# In history.csv, the columns after this one are scores, and those before it are what the model logged.
SCORED_ROWS = "scored_rows"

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
        self.scores: list[dict[str, float]] = []  # each with its step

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

    def latest(self) -> dict[str, float]:
        """The last loss, and the first of the last scores."""
        loss = {"loss": self.rows[-1]["loss"]} if self.rows else {}
        return loss | (dict(list(self.scores[-1].items())[2:3]) if self.scores else {})

    def as_csv(self) -> str:
        scores = list(self.scores)  # another thread may be adding one
        scored = {name: None for row in scores for name in row if name != "step"}
        by_step = {
            row["step"]: {f"logged_{name}" if name in scored else name: value for name, value in row.items()}
            for row in self.rows
        }
        columns = {"step": None} | {name: None for row in by_step.values() for name in row} | scored
        for row in scores:
            by_step[row["step"]] = by_step.get(row["step"], {}) | row
        text = io.StringIO()
        writer = csv.DictWriter(text, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows(
            {name: f"{value:.8g}" for name, value in by_step[step].items()} for step in sorted(by_step)
        )
        return text.getvalue()

    def state(self) -> dict[str, Any]:
        return {"names": self._names, "pending": self._pending, "rows": self.rows, "scores": self.scores}

    def restore(self, state: Mapping[str, Any], device: torch.device) -> None:
        self._names, self.rows, self.scores = state["names"], state["rows"], state.get("scores", [])
        self._pending = [values.to(device) for values in state["pending"]]
