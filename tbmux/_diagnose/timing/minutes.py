"""What the bottlenecks are told from, and what one is. It is plain data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from tbmux._diagnose.timing.pace import OFTEN, Pace
from tbmux._format.health import SAMPLE_SECONDS, Health, Wait


class Bottleneck(NamedTuple):
    """What costs time, and is no rank's fault."""

    kind: Literal["input", "uneven", "slowdown"]
    share: float
    message: str


@dataclass(frozen=True)
class Minute:
    """One rank's latest note from training, and the launch's steps."""

    health: Health
    end: float
    pace: Pace

    @property
    def seconds(self) -> float:
        """How long it has lasted. That is less than a minute at first."""
        return self.health["samples"] * SAMPLE_SECONDS

    @property
    def span(self) -> tuple[float, float]:
        """Its start and its end."""
        return self.end - self.seconds, self.end

    @cached_property
    def steps(self) -> Pace:
        """The intervals that have no pause. Where steps are seldom logged, some are earlier."""
        return self.pace.during(*self.span, at_least=2 * OFTEN).regular()

    @cached_property
    def training(self) -> float:
        """The seconds that went to steps, and not to start-up, a checkpoint or a validation."""
        is_in_step = self.pace.end[-1] in self.steps.end[-1:]
        since = min(max(self.end - self.pace.span[1], 0), self.pace.usual_interval) * is_in_step
        return min(float(self.steps.inside(*self.span) @ self.steps.seconds) + since, self.seconds)

    @property
    def is_on_a_device(self) -> bool:
        """Whether the host's work may overlap that of a GPU."""
        waits = (place.wait for place, _ in self.health["places"])
        has_memory = self.health["machine"]["gpu_memory_bytes"] is not None
        return "busy" in self.health or has_memory or "device" in waits

    def share(self, *waits: Wait) -> float:
        """Return the share of training that went to some waits, at least.

        Samples have no times, so all the rest of the minute may have gone to those waits too.
        """
        samples = sum(count for place, count in self.health["places"] if place.wait in waits)
        seconds = min(samples * SAMPLE_SECONDS, self.seconds) - (self.seconds - self.training)
        return max(seconds, 0) / max(self.training, SAMPLE_SECONDS)
