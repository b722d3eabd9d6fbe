"""Means over the steps since the last report."""

from dataclasses import dataclass, field

from .progress import Progress


@dataclass
class Window:
    steps: int = 0
    seconds: float = 0.0
    examples: float = 0.0
    sums: dict[str, tuple[float, float]] = field(default_factory=dict)

    def add(self, progress: Progress) -> None:
        self.steps += progress.steps_taken
        self.seconds += progress.seconds
        self.examples += progress.examples
        for name, (total, weight) in progress.sums.items():
            total_before, weight_before = self.sums.get(name, (0.0, 0.0))
            self.sums[name] = total_before + total, weight_before + weight

    def means(self) -> dict[str, float]:
        return {name: total / weight for name, (total, weight) in self.sums.items() if weight}
