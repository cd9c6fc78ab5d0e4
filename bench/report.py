"""Jobs, the check that answers agree, and the table of results."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from bench.inputs import Input
from bench.measure import Contender, Timing


def numbers(answer: Any) -> np.ndarray:
    """An answer as a flat array, NULL as NaN. Of a table that is its last column."""
    if isinstance(answer, pa.Table):
        answer = answer.columns[-1].cast(pa.float64(), safe=False).to_numpy()
    return np.asarray(answer, dtype=np.float64).ravel()


def same_numbers(ours: Any, theirs: Any) -> bool:
    """Equal but for the rounding of float32 cells."""
    a, b = numbers(ours), numbers(theirs)
    return a.size > 0 and a.shape == b.shape and np.allclose(a, b, rtol=1e-5, equal_nan=True)


@dataclass
class Report:
    pharos_only: bool = False
    missed: list[str] = field(default_factory=list)

    def race(
        self,
        title: str,
        pharos: Contender | Mapping[str, Contender],
        peers: Mapping[str, Contender],
        goal: float | None = None,
        floor: Contender | None = None,
        agree: Callable[[Any, Any], bool] = same_numbers,
    ) -> None:
        """Prints how many times faster than the fastest peer Pharos is, beside the goal.

        `pharos` is one contender, or one for each named interface. `floor` is the part of the work
        that nobody can avoid. An answer that does not `agree` with each peer's ends the job.
        """
        print(f"\n{title}", flush=True)
        interfaces = pharos if isinstance(pharos, Mapping) else {"pharos": pharos}
        ours = {name: contender() for name, contender in interfaces.items()}
        theirs = {} if self.pharos_only else {name: peer() for name, peer in peers.items()}
        fastest = min((timing.seconds for timing in theirs.values()), default=None)

        for name, timing in ours.items():
            for peer, other in theirs.items():
                if not agree(timing.answer, other.answer):
                    raise RuntimeError(
                        f"{name} and {peer} disagree:\n{timing.answer}\n{other.answer}"
                    )
            remark = ""
            if fastest is not None:
                ratio = fastest / timing.seconds
                remark = f"{ratio:.2f}x the fastest peer"
                if goal is not None:
                    remark += self._verdict(f"{title} ({name})", f"{goal:g}x", ratio >= goal)
            _print_timing(name, timing, remark)
        slowest_of_ours = max(timing.seconds for timing in ours.values())
        for name, timing in theirs.items():
            _print_timing(name, timing, f"{timing.seconds / slowest_of_ours:.1f} times as long")
        if floor and not self.pharos_only:
            _print_timing("floor", floor(), "")

    def figure(
        self,
        title: str,
        value: float,
        unit: str,
        at_most: float | None = None,
        at_least: float | None = None,
    ) -> None:
        """Prints a figure that is no race, such as a peak of memory, beside its bound."""
        line = f"\n{title}: {value:,.{0 if value >= 100 else 2}f} {unit}"
        if at_most is not None:
            line += self._verdict(title, f"at most {at_most:,g}", value <= at_most)
        if at_least is not None:
            line += self._verdict(title, f"at least {at_least:,g}", value >= at_least)
        print(line, flush=True)

    def _verdict(self, title: str, goal: str, met: bool) -> str:
        if not met:
            self.missed.append(title)
        return f"; goal {goal}: {'met' if met else 'MISSED'}"


def _print_timing(name: str, timing: Timing, remark: str) -> None:
    memory = "" if timing.peak_mb is None else f"{timing.peak_mb:,.0f} MB"
    print(f"  {name:<26}{timing.seconds:9.4f} s {memory:>9}   {remark}".rstrip(), flush=True)


@dataclass(frozen=True)
class Job:
    name: str
    inputs: tuple[Input, ...]
    run: Callable[[Report], None]


JOBS: list[Job] = []


def job(*inputs: Input) -> Callable[[Callable[[Report], None]], None]:
    """Declares a job, named module.function, and the inputs that it reads."""

    def declare(run: Callable[[Report], None]) -> None:
        JOBS.append(Job(f"{run.__module__.rpartition('.')[2]}.{run.__name__}", inputs, run))

    return declare
