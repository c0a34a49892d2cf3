"""What a section finds: samples, and the tables, targets and plots made from them."""

import math
import statistics
from dataclasses import dataclass, field
from typing import Any

Sample = dict[str, Any]


def figure(value: float) -> str:
    """Three significant digits, and no exponent."""
    if math.isnan(value):
        return "-"
    places = 0 if value == 0 else max(0, 2 - math.floor(math.log10(abs(value))))
    return f"{value:,.{places}f}"


@dataclass
class Series:
    """One contender's rounds. A contender that fails in any round has no figure at all: its
    medians are NaN, and so is every ratio made from them."""

    name: str
    samples: list[Sample] = field(default_factory=list)
    error: str = ""

    def values(self, key: str, unit: float = 1) -> list[float]:
        if self.error or not self.samples:
            return [math.nan]
        return [sample[key] / unit for sample in self.samples]

    def median(self, key: str, unit: float = 1) -> float:
        return statistics.median(self.values(key, unit))

    def cell(self, key: str, unit: float = 1) -> str:
        values = self.values(key, unit)
        spread = f" ({figure(min(values))} to {figure(max(values))})" if len(values) > 1 else ""
        return figure(self.median(key, unit)) + spread

    def device(self) -> str:
        return str(self.samples[0]["device"]) if self.samples else "-"


def best(key: str, *peers: Series) -> float:
    """The highest median. It is unknown if any of them is."""
    medians = [peer.median(key) for peer in peers]
    return math.nan if any(map(math.isnan, medians)) else max(medians)


@dataclass(frozen=True)
class Column:
    title: str
    key: str
    unit: float = 1


@dataclass
class Findings:
    """Plain data, so that it goes to JSON and back. Each section fills one as it goes."""

    samples: dict[str, list[Sample]] = field(default_factory=dict)
    tables: list[dict[str, Any]] = field(default_factory=list)
    targets: list[dict[str, Any]] = field(default_factory=list)
    plots: list[dict[str, Any]] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def table(self, heading: list[str], rows: list[list[str]]) -> None:
        self.tables.append({"heading": heading, "rows": rows})

    def compare(self, what: str, contenders: list[Series], *columns: Column) -> None:
        self.table([what, "device", *(column.title for column in columns)],
                   [[series.name, series.device(),
                     *(series.cell(column.key, column.unit) for column in columns)]
                    for series in contenders])

    def bars(self, contenders: list[Series], column: Column, log: bool = False) -> None:
        bars = {f"{series.name} ({series.device()})": series.values(column.key, column.unit)
                for series in contenders if not series.error}
        if bars:
            self.plots.append({"kind": "bars", "label": column.title, "log": log, "data": bars})

    def lines(self, across: str, label: str, lines: dict[str, list[tuple[int, float]]]) -> None:
        self.plots.append({"kind": "lines", "across": across, "label": label, "data": lines})

    def target(self, measure: str, device: str, value: float, relation: str, bound: float,
               unit: str = "x") -> None:
        met = {"at least": value >= bound, "at most": value <= bound,
               "over": value > bound, "under": value < bound}[relation]
        known = not math.isnan(value)
        self.targets.append({"measure": measure, "device": device, "unit": unit,
                             "relation": relation, "bound": bound,
                             "value": value if known else None, "met": met if known else None})
