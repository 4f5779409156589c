"""Everything that can be set on a simulator. `riser simulate` makes a flag of each described field."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]
Alias = Annotated[str, Field(pattern=r"^[0-9A-Za-z_-]{1,40}$")]  # What MinKNOW's sample sheets allow.
ClassMap = Literal["standard", "readfish", "renumbered", "unknown"]

MIB = 2**20


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class PoreSettings(_Settings):
    """The physics of a flow cell."""

    channels: int = Field(
        512, ge=1, le=3000, description="126 is a Flongle, 512 a MinION, 3000 a PromethION."
    )
    wait_seconds: float = Field(2.0, gt=0, le=3600, description="Median wait between reads.")
    live_share: Share = Field(1.0, description="Share of channels that have a working pore.")
    block_chance: Share = Field(0.0, description="Chance that an ejection blocks the pore for good.")
    pore_half_life_hours: float = Field(
        0.0, ge=0, description="Half-life of a pore; 0 means that pores never die."
    )
    spare_pores: int = Field(3, ge=0, description="Spare pores of each channel, which scans switch to.")
    scan_every_minutes: float = Field(
        90.0, ge=0, description="Sequencing between pore scans; 0 for no scans."
    )
    scan_seconds: float = Field(240.0, gt=0, description="Length of a pore scan.")


class Behaviours(_Settings):
    """MinKNOW's quirks and faults. `Position.behave` changes them during a run."""

    chunk_jitter_samples: int = Field(
        16, ge=0, le=10_000, description="Extra samples in a chunk, at most; 0 makes lengths exact."
    )
    early_start_share: Share = Field(0.25, description="Share of first chunks that begin before their read.")
    late_start_share: Share = Field(0.0, description="Share of first chunks that miss their read's start.")
    late_chunk_share: Share = Field(0.25, description="Share of actions that are followed by one more chunk.")
    dropped_chunk_share: Share = Field(0.0, description="Share of chunks that are lost, leaving a gap.")
    odd_class_share: Share = Field(0.0, description="Share of later chunks with an unusual class.")
    short_read_share: Share = Field(0.0, description="Share of reads that end before their first chunk.")
    open_pore_share: Share = Field(0.0, description="Share of reads that are only an open pore.")
    blocked_pore_share: Share = Field(0.0, description="Share of reads that are only a blocked pore.")
    unknown_positive_share: Share = Field(
        0.0, description="Share of reads first classed as unknown_positive."
    )
    action_delay_seconds: float = Field(
        0.1, ge=0, le=3600, description="Time until an action takes effect and is answered."
    )
    lost_answer_share: Share = Field(0.0, description="Share of actions that are never answered.")
    max_message_bytes: int = Field(
        4 * MIB, ge=1, le=1024 * MIB, description="Most signal in one message; a chunk is never split."
    )
    read_classes: ClassMap = Field("standard", description="The names and ids of MinKNOW's read classes.")
    silent: bool = Field(False, description="Keep streams open and send nothing.")
    calibration_missing: bool = Field(False, description="Report that the channels have no calibration.")
    invalid_calibration_share: Share = Field(0.0, description="Share of channels calibrated to 0 pA range.")
    phase_history_only: bool = Field(
        False, description="Leave the protocol's deprecated field 'phase' empty."
    )
    calibration_shift_pa: float = Field(
        0.0, ge=-500, le=500, description="Move the signal away from the reported calibration."
    )


class RunSettings(_Settings):
    """The devices, their protocol and the clock."""

    kit: str | None = Field(None, description="RNA002 or RNA004. Default: that of the replay, or RNA002.")
    chunk_seconds: float = Field(1.0, ge=0.01, le=60, description="Length of a chunk.")
    send_seconds: float = Field(0.1, ge=0.001, le=60, description="How often finished chunks are sent.")
    seconds: float | None = Field(None, gt=0, description="End a run after this much sequencing.")
    seed: int | None = Field(None, ge=0, description="Makes reads and waits repeatable.")
    positions: int = Field(1, ge=0, le=48, description="Number of positions: SIM1, SIM2, ...")
    runs: int = Field(1, ge=0, description="Runs on each position, one after another; 0 leaves it idle.")
    idle_seconds: float = Field(5.0, ge=0, description="Time between runs.")
    catch_up_seconds: float = Field(
        0.0, ge=0, description="Time after a run in which basecalling catches up."
    )
    minknow_adaptive_sampling: bool = Field(
        False, description="Report MinKNOW's own adaptive sampling as on."
    )
    calibration_seconds: float = Field(0.0, ge=0, description="Length of a calibration before sequencing.")
    reported_kit: str | None = Field(
        None, description="Name this kit in the run, as in SQK-RNA002, whatever the signal."
    )
    dna: bool = Field(False, description="Report a DNA kit and flow cell.")
    report_simulated: bool = Field(True, description="Tell clients that the positions are simulated.")
    speed: float = Field(1.0, ge=0, description="Simulated seconds per real second; 0 stops the clock.")
    signal_uses: int | None = Field(
        None, ge=1, description="Uses of each synthetic signal. Default: one for every 512 channels."
    )


class OutputSettings(_Settings):
    """What goes into each run's folder."""

    fastq: bool = Field(True, description="Write basecalls as FASTQ.")
    bam: bool = Field(False, description="Write basecalls as unaligned BAM.")
    pod5: bool = Field(False, description="Write the signal.")
    file_seconds: float = Field(60.0, gt=0, description="Sequencing after which files of reads are closed.")
    side_files: bool = Field(False, description="At the end, also align each run's FASTQ to the reference.")


class SimulatorSettings(RunSettings, OutputSettings, PoreSettings, Behaviours):
    """All of the above, and what is in the sample: synthetic reads unless `replay` names files."""

    composition: dict[str, Weight] | None = None
    barcodes: tuple[Weight, ...] = ()
    aliases: tuple[Alias, ...] = ()
    reference: tuple[Path, ...] = ()
    abundances: Path | None = None
    replay: tuple[Path, ...] = ()
    basecalls: tuple[Path, ...] = ()
    labels: Path | None = None
    only_listed: bool = False
