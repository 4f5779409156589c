"""The training loop that every network uses: learning rate, progress display, checkpoints, early stopping."""

import copy
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from rich.progress import Progress

from riser_models.errors import InputError
from riser_models.io.outputs import whole_file
from riser_models.io.progress import error_console

WARM_UP_SHARE = 0.03  # The learning rate rises linearly over this first share of a run,
COOL_DOWN_SHARE = 0.6  # and falls linearly to zero over this last share.
MAX_GRADIENT_NORM = 1.0
MUON_MOMENTUM = 0.95
MIN_STEPS_PER_CHECK = 40
VALIDATION_STEP = 1 << 40  # Seeds validation batches. No training step has so high a number.


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def half_precision(device: str) -> torch.autocast:
    """A context that computes in bfloat16 if the hardware supports it, which more than doubles the speed."""
    if device == "cuda":
        return torch.autocast(device, torch.bfloat16, torch.cuda.is_bf16_supported(including_emulation=False))
    return torch.autocast(device, torch.bfloat16, bool(torch.cpu.get_capabilities().get("avx512_bf16")))


@dataclass(frozen=True)
class TrainingSchedule:
    """Training ends at `steps` or `max_seconds`, whichever comes first."""

    steps: int
    max_seconds: float = math.inf
    learning_rate: float = 1e-3
    weight_decay: float = 0.01
    seed: int = 0
    checks: int = 20  # How often to validate and save a checkpoint, evenly spread over the run.
    patience: int = 4  # Checks without a better validation loss before stopping.
    checkpoint: Path | None = None  # Resumed from if it exists.
    device: str = field(default_factory=best_device)


@dataclass
class _TrainingState:
    step: int = 0
    seconds: float = 0.0
    checks_done: int = 0
    best_loss: float = math.inf
    best_check: int = 0


class Muon(torch.optim.Optimizer):
    """Momentum whose updates are made orthogonal, and scaled to suit AdamW's learning rates.

    torch's own always uses bfloat16. Most CPUs only emulate that, and a step then takes 20 times as long.
    """

    def __init__(self, matrices: Sequence[torch.nn.Parameter], rate: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in (matrix for matrix in group["params"] if matrix.grad is not None):
            momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
            update = matrix.grad.lerp(momentum.lerp_(matrix.grad, 1 - MUON_MOMENTUM), MUON_MOMENTUM)
            with half_precision(matrix.device.type):
                update = (
                    orthogonalised(update.T).T if len(update) > update.shape[1] else orthogonalised(update)
                )
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            matrix.sub_(update, alpha=group["lr"] * 0.2 * math.sqrt(max(matrix.shape)))


def orthogonalised(wide: torch.Tensor) -> torch.Tensor:
    """A wide matrix with its rows made nearly orthogonal, by Muon's published Newton-Schulz iterations."""
    wide = wide / (wide.norm() + 1e-12)
    for _ in range(5):
        gram = wide @ wide.T
        wide = torch.addmm(wide, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), wide, beta=3.4445)
    return wide


def optimizers_for(network: torch.nn.Module, schedule: TrainingSchedule) -> list[torch.optim.Optimizer]:
    """Muon for the hidden layers' matrices, which learn several times faster with it; AdamW for the rest."""
    trainable = {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
    hidden = [name for name, each in trainable.items() if each.ndim == 2 and min(each.shape) >= 32]
    matrices, rate = [trainable.pop(name) for name in hidden], schedule.learning_rate
    return [
        Muon(matrices, rate, schedule.weight_decay),
        torch.optim.AdamW(trainable.values(), rate, (0.9, 0.98), weight_decay=0, fused=True),
    ]


def fit(
    network: torch.nn.Module,
    next_loss: Callable[[int], torch.Tensor],
    validate: Callable[[], float],
    schedule: TrainingSchedule,
    optimizers: list[torch.optim.Optimizer] | None = None,
) -> float:
    """Train `network` in place, restore the weights with the best validation loss, and return that loss.

    `next_loss` gets the step's number. If it draws its batch from that number and the seed, a resumed run
    sees the same batches as an unbroken one. The network must already be on the schedule's device. The
    default optimizer is AdamW.
    """
    schedule = replace(schedule, checks=min(schedule.checks, max(schedule.steps // MIN_STEPS_PER_CHECK, 1)))
    trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimizers = optimizers or [
        torch.optim.AdamW(trainable, schedule.learning_rate, weight_decay=schedule.weight_decay)
    ]
    groups = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]
    state, best = _TrainingState(), copy.deepcopy(network.state_dict())
    torch.manual_seed(schedule.seed)
    if schedule.checkpoint and schedule.checkpoint.exists():
        saved = torch.load(schedule.checkpoint, map_location=schedule.device, weights_only=True)
        network.load_state_dict(saved["network"])
        for optimizer, optimizer_state in zip(optimizers, saved["optimizers"], strict=True):
            optimizer.load_state_dict(optimizer_state)
        fresh_groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        groups = [(group, peak) for group, (_, peak) in zip(fresh_groups, groups, strict=True)]
        state, best = _TrainingState(**saved["standing"]), saved["best"]

    started = time.monotonic() - state.seconds
    with Progress(console=error_console(), transient=True) as display:
        bar = display.add_task("Training", total=1)
        while state.checks_done < schedule.checks:
            network.train()
            done = max(state.step / schedule.steps, state.seconds / schedule.max_seconds)
            for group, peak in groups:
                group["lr"] = peak * min(1, (done + 1e-3) / WARM_UP_SHARE, max(1 - done, 0) / COOL_DOWN_SHARE)
            next_loss(state.step).backward()
            torch.nn.utils.clip_grad_norm_(trainable, MAX_GRADIENT_NORM)
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
            state.step += 1
            state.seconds = time.monotonic() - started
            display.update(bar, completed=done)
            if done * schedule.checks < state.checks_done + 1:
                continue

            state.checks_done = int(done * schedule.checks)
            network.eval()
            with torch.no_grad():
                loss = validate()
            if not math.isfinite(loss):
                raise InputError(f"training diverged at step {state.step}; try another seed")
            if loss < state.best_loss:
                state.best_loss, state.best_check = loss, state.checks_done
                best = copy.deepcopy(network.state_dict())
            display.console.print(f"step {state.step}, {state.seconds:.0f} s: validation loss {loss:.4f}")
            if state.checks_done - state.best_check >= schedule.patience:
                display.console.print("Stopping early: the validation loss no longer improves.")
                state.checks_done = schedule.checks
            if schedule.checkpoint:
                states = [optimizer.state_dict() for optimizer in optimizers]
                saved = {"network": network.state_dict(), "optimizers": states, "best": best}
                with whole_file(schedule.checkpoint) as staged:
                    torch.save(saved | {"standing": vars(state)}, staged)
    network.load_state_dict(best)
    network.eval()
    return state.best_loss
