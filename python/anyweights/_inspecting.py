"""`statistics` and `report`."""

import os
from dataclasses import dataclass
from typing import Any

from anyweights import _core, _options
from anyweights._options import Globs, Limits, Path, Renames


@dataclass(frozen=True)
class Histogram:
    """Bin `i` counts the values from `start + i * width` up to, but not including, the next."""

    start: float
    width: float
    counts: list[int]


@dataclass(frozen=True)
class Statistics:
    """`min`, `max`, `mean` and `std` describe the finite values, and are NaN if there are none."""

    count: int
    """Of all values. A complex element is two."""
    min: float
    max: float
    mean: float
    std: float
    """Of the population, as `numpy.std` gives it."""
    zeros: int
    nans: int
    infinities: int
    histogram: Histogram


def _statistics_from(fields: dict[str, Any]) -> Statistics:
    fields["histogram"] = Histogram(*fields["histogram"])
    return Statistics(**fields)


def statistics(
    path: Path,
    *,
    dequantize: bool = False,
    variant: str = "",
    root: str = "",
    select: Globs = (),
    exclude: Globs = (),
    rename: Renames = None,
    threads: int = 0,
    limits: Limits = None,
) -> dict[str, Statistics | None]:
    """Describes the values that `load` would give, in constant memory.

    A tensor whose values cannot be had, such as a meta tensor, gets None.
    """
    selection = _options.selection(root, select, exclude, rename)
    model = _core.open(os.fsencode(path), _options.limits(limits), selection, dequantize, variant)
    return {
        name: None if fields is None else _statistics_from(fields)
        for name, fields in _core.statistics(model, threads).items()
    }


def report(
    path: Path,
    html: Path,
    *,
    stats: bool = True,
    force: bool = False,
    dequantize: bool = False,
    variant: str = "",
    root: str = "",
    select: Globs = (),
    exclude: Globs = (),
    rename: Renames = None,
    threads: int = 0,
    limits: Limits = None,
) -> None:
    """Writes the web page of `anyweights inspect --html`.

    Args:
        stats: if False, no values are read, and the page has no statistics.
        force: replace `html` even if it is not an earlier report.
    """
    selection = _options.selection(root, select, exclude, rename)
    _core.ReportFile(os.fsencode(html), force).write(
        os.fsencode(path), _options.limits(limits), selection, dequantize, stats, threads, variant
    )
