"""What a flow cell reports of itself: product, layout and calibration."""

import secrets
from typing import NamedTuple

import numpy as np

from riser_models.arrays import Ints
from riser_models.kits import RNA002, Kit

FLONGLE_CHANNELS = 126
MINION_CHANNELS = 512
DNA_SAMPLE_RATE_HZ = 5000


class Converter(NamedTuple):
    """A device's analogue-to-digital converter: pA = (adc + a channel's offset) * range / digitisation."""

    digitisation: int
    range_pa: float
    mean_offset: float
    offset_spread: float

    @property
    def scale(self) -> float:
        return self.range_pa / self.digitisation


def converter_for(kit: Kit, channels: int) -> Converter:
    if channels > MINION_CHANNELS:
        return Converter(2048, 549, -232, 13) if kit == RNA002 else Converter(2048, 299, -259, 16)
    return Converter(8192, 1126, 5, 4) if kit == RNA002 else Converter(8192, 1438, 12, 10)


class FlowCell:
    """One run's flow cell. Calibration offsets are whole, so a read fits any channel without rounding."""

    def __init__(
        self,
        kit: Kit,
        channels: int,
        scale: float,
        dna: bool,
        random: np.random.Generator,
        reported_kit: str | None = None,
    ) -> None:
        converter = converter_for(kit, channels)
        self.id = f"SIM{secrets.randbelow(10**5):05}"
        self.channels = channels
        self.digitisation = converter.digitisation
        self.scale = scale
        offsets = random.normal(converter.mean_offset, converter.offset_spread, channels)
        self.offsets: Ints = offsets.round().astype(np.int64)
        self.is_promethion = channels > MINION_CHANNELS
        self.wells = 1 if channels <= FLONGLE_CHANNELS else 4
        family = "PRO" if self.is_promethion else "MIN"
        if dna:
            model = f"{family}114"
        elif kit != RNA002:
            model = f"{family}004RA"
        else:
            model = "PRO002" if self.is_promethion else "FLG001" if self.wells == 1 else "MIN106"
        self.product_code = f"FLO-{model}"
        self.info = {
            "has_flow_cell": True,
            "channel_count": channels,
            "wells_per_channel": self.wells,
            "flow_cell_id": self.id,
            "product_code": self.product_code,
        }
        self.kit_code = "SQK-LSK114" if dna else reported_kit or f"SQK-{kit.name}"
        speed = ":400" if dna else "" if kit == RNA002 else f":{kit.bases_per_second}"
        script = f"sequencing/sequencing_{model}_{'DNA' if dna else 'RNA'}"
        self.protocol_id = f"{script}:{self.product_code}:{self.kit_code}{speed}"

    def column_and_row(self, channel: int) -> tuple[int, int]:
        """The channel is counted from 1. A PromethION has 12 blocks, 10 wide and 25 high."""
        if self.is_promethion:
            block, index = divmod(channel - 1, 250)
            return block * 10 + index % 10, index // 10
        row, column = divmod(channel - 1, 13 if self.wells == 1 else 32)
        return column, row
