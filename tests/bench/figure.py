"""What a benchmark reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    """One measured number. The goal is on value / peer_value where there is a peer, else on the value."""

    name: str
    value: float
    unit: str
    peer: str | None = None
    peer_value: float | None = None  # measured in the same run, in the same unit
    at_most: float | None = None
    at_least: float | None = None

    @property
    def ratio(self) -> float | None:
        return self.value / self.peer_value if self.peer_value else None

    @property
    def met(self) -> bool | None:
        """None where there is no goal, or no ratio to hold against it."""
        judged = self.value if self.peer_value is None else self.ratio
        if judged is None or (self.at_most is None and self.at_least is None):
            return None
        return ((self.at_most is None or judged <= self.at_most)
                and (self.at_least is None or judged >= self.at_least))
