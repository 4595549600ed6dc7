"""Reads what `vmperf profile` writes as folded stacks."""

from collections import Counter


class Folded:
    def __init__(self, text: str):
        self.stacks: Counter[tuple[str, ...]] = Counter()
        for line in text.splitlines():
            stack, _, weight = line.rpartition(" ")
            self.stacks[tuple(stack.split(";"))] += int(weight)

    @property
    def total(self) -> int:
        return sum(self.stacks.values())

    @property
    def names(self) -> set[str]:
        return {name for stack in self.stacks for name in stack}

    def own(self) -> Counter[str]:
        """Each function's own weight."""
        weights: Counter[str] = Counter()
        for stack, weight in self.stacks.items():
            weights[stack[-1]] += weight
        return weights

    def percent(self, name: str) -> float:
        """Of the whole, in the stacks that have this frame."""
        return 100 * sum(weight for stack, weight in self.stacks.items() if name in stack) / self.total

    def weight_in_order(self, *names: str) -> int:
        """Of the stacks that have these frames, the callers first, with any others between."""
        def has_all(stack: tuple[str, ...]) -> bool:
            rest = iter(stack)
            return all(name in rest for name in names)

        return sum(weight for stack, weight in self.stacks.items() if has_all(stack))

    def percent_in_order(self, *names: str) -> float:
        return 100 * self.weight_in_order(*names) / self.total

    def under(self, root: str) -> "Folded":
        part = Folded("")
        part.stacks.update({stack[1:]: weight for stack, weight in self.stacks.items() if stack[0] == root})
        return part
