"""Channel selectors. Commas join sets of channels, and colons keep what they have in common."""

import hashlib
import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from riser_models.arrays import Bools
from riser_models.errors import InputError
from riserd.run_info import MAX_CHANNELS

CHOICES = (
    "use all, modN=K (as in mod3=0), a range (1-256), a channel (7), a random share (random=0-30%), "
    "a region (x=0-50%), or several with commas between"
)
NUMBER = "([0-9]{1,9})"
PERCENT = r"([0-9]{1,3}(?:\.[0-9]{1,9})?)"
SHARE = re.compile(f"(random|x|y)=(?:{PERCENT}%?-)?{PERCENT}%(?:@{NUMBER})?")
MAX_SHARES = 64  # In one selector.


@dataclass(frozen=True)
class FlowCell:
    channel_count: int
    layout: tuple[tuple[float, float], ...] = ()  # Each channel's x and y, if MinKNOW gives them.


# Stands in while a policy waits for its run. Shares and regions cannot be worked out on it.
UNKNOWN_CELL = FlowCell(MAX_CHANNELS)


def tidy_selector(selector: str) -> str:
    """Normalise letter case and spaces. A space between two numbers is left in, so that it is refused."""
    return re.sub(r" ?([,=:@%-]) ?|(?<=mod) ", r"\1", " ".join(selector.lower().split()))


def select_channels(selector: str, cell: FlowCell, if_unknown: bool = True) -> Bools:
    """A mask whose element 0 is channel 1. On UNKNOWN_CELL, shares and regions are all `if_unknown`."""
    if selector.count("%") > 2 * MAX_SHARES:
        raise InputError(f"a selector holds at most {MAX_SHARES} shares and regions")
    chosen = np.zeros(cell.channel_count, np.bool_)
    for term in dict.fromkeys(tidy_selector(selector).split(",")):
        chosen |= np.logical_and.reduce([_mask(part, cell, if_unknown) for part in term.split(":")])
    if if_unknown and not chosen.any():
        raise InputError(f"{selector} names none of the channels 1-{cell.channel_count}")
    return chosen


def _mask(term: str, cell: FlowCell, if_unknown: bool) -> Bools:
    mask = np.zeros(cell.channel_count, np.bool_)
    if not (match := SHARE.fullmatch(term)):
        mask[_slots(term, cell.channel_count)] = True
        return mask
    order, low, high, seed = match[1], float(match[2] or 0), float(match[3]), match[4]
    if not low < high <= 100:
        raise InputError(f"{term} must rise within 0-100%, as in {order}=25-50%")
    if seed and order != "random":
        raise InputError(f"{term}: only a random share has a seed")
    if cell is UNKNOWN_CELL:
        return mask | if_unknown
    percentiles = _shuffled(cell.channel_count, int(seed or 0)) if order == "random" else _along(order, cell)
    return (low <= percentiles) & (percentiles < high)


@lru_cache(256)
def _shuffled(channel_count: int, seed: int) -> NDArray[np.float64]:
    """Each channel's percentile in a random order. It is made by hashing, because a stored policy must mean
    the same channels under any release of NumPy.
    """
    digests = hashlib.shake_128(f"riserd {seed}".encode()).digest(8 * channel_count)
    return _percentiles(np.frombuffer(digests, ">u8").astype(np.float64))


def _along(axis: str, cell: FlowCell) -> NDArray[np.float64]:
    if not cell.layout:
        raise InputError(f"MinKNOW gives no layout of this flow cell, so {axis}= cannot be used")
    return _percentiles(np.array(cell.layout)[:, "xy".index(axis)])


def _percentiles(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Equal values, such as the channels of one column, stay together."""
    distinct, ranks = np.unique(values, return_inverse=True)
    return 100 * (ranks + 0.5) / len(distinct)


def _slots(term: str, channel_count: int) -> slice:
    if term == "all":
        return slice(None)
    if match := re.fullmatch(f"mod{NUMBER}={NUMBER}", term):
        divisor, remainder = map(int, match.groups())
        if remainder >= divisor:
            raise InputError(f"{term} names no channel: in modN=K, K runs from 0 to N-1")
        return slice((remainder - 1) % divisor, None, divisor)
    if match := re.fullmatch(f"{NUMBER}(?:-{NUMBER})?", term):
        first, last = int(match[1]), int(match[2] or match[1])
        for channel in (first, last):
            if not 1 <= channel <= channel_count:
                raise InputError(f"there is no channel {channel}; the channels are 1-{channel_count}")
        if first > last:
            raise InputError(f"the range {term} runs backwards; write {last}-{first}")
        return slice(first - 1, last)
    raise InputError(f"cannot read the channels {term[:40]!r}; {CHOICES}")


def split_selectors(scheme: str, shares: list[float], seed: int) -> list[str]:
    """A selector for each share. Together they hold every channel once."""
    scheme = tidy_selector(scheme)
    if seed and scheme != "random":
        raise InputError("only a random split has a seed")
    if match := re.fullmatch(f"mod{NUMBER}", scheme):
        if int(match[1]) != len(shares):
            raise InputError(f"{scheme} makes {int(match[1])} groups, but there are {len(shares)} targets")
        if len(set(shares)) > 1:
            raise InputError(f"{scheme} makes groups of one size; for shares, split by random, x or y")
        return [f"{scheme}={remainder}" for remainder in range(len(shares))]
    if scheme not in ("random", "x", "y"):
        raise InputError(f"unknown split {scheme[:40]!r}; choose from modN (as in mod3), random, x, y")
    if not all(0 < share < 1e9 for share in shares):
        raise InputError("each share must be a number above 0")
    edges = [f"{round(edge, 3):g}" for edge in 100 * np.cumsum([0, *shares]) / sum(shares)]
    seeded = f"@{seed}" if seed else ""
    return [f"{scheme}={edges[index]}-{edges[index + 1]}%{seeded}" for index in range(len(shares))]
