"""The samples of a row, their statistics, and the verdict."""

import enum
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .peers import Peer
from .rows import Row

# The highest accepted ratio of gyre's result to the baseline's.
REGRESSION_LIMIT = 1.1

# One value for each round. Empty if the program did not run. None if the program failed in any
# round, because the median of the remaining rounds would be biased.
Samples = tuple[float, ...] | None


class Verdict(enum.Enum):
    # Relative to the target.
    MET = "met"
    MISSED = "missed"
    # Relative to the best peer, for a row without a target.
    BETTER = "better"
    WORSE = "worse"
    # The difference from the target, or else from the best peer, is inside the noise.
    LEVEL = "level"
    NOT_MEASURED = "not measured"
    FAILED = "failed"

    @property
    def is_failure(self) -> bool:
        return self in (Verdict.MISSED, Verdict.FAILED)


@dataclass(frozen=True)
class Quartiles:
    lower: float
    median: float
    upper: float

    def is_level_with(self, reference: float) -> bool:
        """The noise is the interquartile range."""
        return abs(self.median - reference) < self.upper - self.lower

    def judge_against_target(self, target: float) -> Verdict:
        # A negative result is a timer that fired early.
        if self.median < 0:
            return Verdict.MISSED
        if self.is_level_with(target):
            return Verdict.LEVEL
        return Verdict.MET if self.median <= target else Verdict.MISSED

    def judge_ratio(self) -> Verdict:
        if self.is_level_with(1) or round(self.median, 2) == 1:
            return Verdict.LEVEL
        return Verdict.BETTER if self.median < 1 else Verdict.WORSE


def compute_quartiles(values: Sequence[float] | None) -> Quartiles | None:
    if not values:
        return None
    if len(values) == 1:
        return Quartiles(values[0], values[0], values[0])
    return Quartiles(*statistics.quantiles(values, n=4, method="inclusive"))


def compute_ratio(numerators: Samples, denominators: Samples) -> Quartiles | None:
    """The quartiles of the per-round ratios, in which a drift of the machine's speed cancels."""
    if not numerators or not denominators or min(denominators) <= 0:
        return None
    return compute_quartiles([a / b for a, b in zip(numerators, denominators, strict=True)])


def compute_median(samples: Samples) -> float | None:
    return statistics.median(samples) if samples else None


@dataclass(frozen=True)
class Result:
    row: Row
    gyre_samples: Samples = ()
    # The peers that ran in the rounds, and those that failed.
    peer_samples: Mapping[Peer, Samples] = field(default_factory=dict)
    baseline_samples: Samples = ()
    # The peers that the preliminary runs eliminated, each with its best sample.
    eliminated_peers: Mapping[Peer, float] = field(default_factory=dict)

    @property
    def best_peer(self) -> Peer | None:
        medians = {
            peer: statistics.median(samples)
            for peer in self.row.peers
            if (samples := self.peer_samples.get(peer))
        }
        return min(medians, key=medians.__getitem__) if medians else None

    @property
    def ratio(self) -> Quartiles | None:
        """None unless every required peer ran, since the ratio could otherwise favour gyre."""
        is_complete = all(
            self.peer_samples.get(peer) or peer in self.eliminated_peers
            for peer in self.row.get_required_peers()
        )
        if not is_complete or self.best_peer is None:
            return None
        return compute_ratio(self.gyre_samples, self.peer_samples[self.best_peer])

    @property
    def displayed_ratio(self) -> Quartiles | None:
        return self.ratio if self.row.shows_ratio else None

    @property
    def floor_ratio(self) -> Quartiles | None:
        floor = self.row.floor
        return compute_ratio(self.gyre_samples, self.peer_samples.get(floor)) if floor else None

    @property
    def baseline_ratio(self) -> Quartiles | None:
        return compute_ratio(self.gyre_samples, self.baseline_samples)

    @property
    def has_regressed(self) -> bool:
        return self.baseline_ratio is not None and self.baseline_ratio.median > REGRESSION_LIMIT

    @property
    def target_ratio(self) -> float | None:
        """The highest ratio to the best peer that meets the target, for the chart."""
        row, ratio, gyre_median = self.row, self.ratio, compute_median(self.gyre_samples)
        if row.target is None or ratio is None or not gyre_median:
            return None
        if row.has_absolute_target:
            return ratio.median * row.target / gyre_median
        if row.floor_target and self.floor_ratio:
            return max(row.target, ratio.median * row.floor_target / self.floor_ratio.median)
        return row.target

    @property
    def verdict(self) -> Verdict:
        row = self.row
        if self.gyre_samples is None:
            return Verdict.FAILED
        if row.target is None:
            return self.ratio.judge_ratio() if self.ratio else Verdict.NOT_MEASURED
        judged = compute_quartiles(self.gyre_samples) if row.has_absolute_target else self.ratio
        verdicts = [judged.judge_against_target(row.target) if judged else Verdict.NOT_MEASURED]
        if row.floor_target and self.floor_ratio:
            verdicts.append(self.floor_ratio.judge_against_target(row.floor_target))
        precedence = [Verdict.MET, Verdict.LEVEL, Verdict.NOT_MEASURED, Verdict.MISSED]
        return min(verdicts, key=precedence.index)

    @property
    def is_highlighted(self) -> bool:
        return self.verdict.is_failure or self.verdict is Verdict.WORSE

    def list_problems(self) -> list[str]:
        """The reasons for which this row makes bench/run exit with status 1."""
        problems = [self.verdict.value] if self.verdict.is_failure else []
        if self.baseline_samples is None:
            problems.append("the baseline failed")
        if self.has_regressed:
            problems.append(f"more than {REGRESSION_LIMIT - 1:.0%} worse than the baseline")
        return problems


def format_value(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    decimal_count = 3 if abs(value) < 1 else 1 if abs(value) < 100 else 0
    return f"{value:,.{decimal_count}f} {unit}"


def format_ratio(ratio: float) -> str:
    return f"{ratio:.3f}" if abs(ratio) < 0.1 else f"{ratio:.2f}"
