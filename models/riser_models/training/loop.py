"""The one optimisation loop: schedule, progress, checkpoints and early stopping."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from rich.progress import Progress

from riser_models.errors import InputError
from riser_models.io.outputs import whole_file
from riser_models.io.progress import error_console

WARM_UP_SHARE = 0.03
COOL_DOWN_SHARE = 0.6
MAX_GRADIENT_NORM = 1.0
MIN_STEPS_PER_CHECK = 40


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def half_precision(device: str) -> torch.autocast:
    """Computes in bfloat16 where the hardware has it, which more than doubles the speed."""
    if device == "cuda":
        return torch.autocast(device, torch.bfloat16, torch.cuda.is_bf16_supported(including_emulation=False))
    return torch.autocast(device, torch.bfloat16, bool(torch.cpu.get_capabilities().get("avx512_bf16")))


@dataclass(frozen=True)
class Plan:
    """Training ends at `steps` or `max_seconds`, whichever is nearer; the schedule follows suit."""

    steps: int
    max_seconds: float = math.inf
    learning_rate: float = 1e-3
    weight_decay: float = 0.01
    seed: int = 0
    checks: int = 20  # Validations, each with a checkpoint, spread over the run.
    patience: int = 4  # Checks without a better validation loss before stopping.
    checkpoint: Path | None = None  # Resumed from if it exists.
    device: str = field(default_factory=best_device)


@dataclass
class _Standing:
    step: int = 0
    seconds: float = 0.0
    checks_done: int = 0
    best_loss: float = math.inf
    best_check: int = 0


def fit(
    network: torch.nn.Module,
    next_loss: Callable[[int], torch.Tensor],
    validate: Callable[[], float],
    plan: Plan,
    optimizers: list[torch.optim.Optimizer] | None = None,
) -> float:
    """Train `network` in place, leave it at its best validation loss, and return that loss.

    `next_loss` gets the step's number: draw the batch from it and the seed, and a resumed run continues
    the same sequence. The network must already be on the plan's device. The default optimizer is AdamW.
    """
    plan = replace(plan, checks=min(plan.checks, max(plan.steps // MIN_STEPS_PER_CHECK, 1)))
    trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimizers = optimizers or [
        torch.optim.AdamW(trainable, plan.learning_rate, weight_decay=plan.weight_decay)
    ]
    groups = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]
    standing, best = _Standing(), copy.deepcopy(network.state_dict())
    torch.manual_seed(plan.seed)
    if plan.checkpoint and plan.checkpoint.exists():
        saved = torch.load(plan.checkpoint, map_location=plan.device, weights_only=True)
        network.load_state_dict(saved["network"])
        for optimizer, state in zip(optimizers, saved["optimizers"], strict=True):
            optimizer.load_state_dict(state)
        fresh_groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        groups = [(group, peak) for group, (_, peak) in zip(fresh_groups, groups, strict=True)]
        standing, best = _Standing(**saved["standing"]), saved["best"]

    started = time.monotonic() - standing.seconds
    with Progress(console=error_console(), transient=True) as progress:
        bar = progress.add_task("Training", total=1)
        while standing.checks_done < plan.checks:
            network.train()
            done = max(standing.step / plan.steps, standing.seconds / plan.max_seconds)
            for group, peak in groups:
                group["lr"] = peak * min(1, (done + 1e-3) / WARM_UP_SHARE, max(1 - done, 0) / COOL_DOWN_SHARE)
            next_loss(standing.step).backward()
            torch.nn.utils.clip_grad_norm_(trainable, MAX_GRADIENT_NORM)
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
            standing.step += 1
            standing.seconds = time.monotonic() - started
            progress.update(bar, completed=done)
            if done * plan.checks < standing.checks_done + 1:
                continue

            standing.checks_done = int(done * plan.checks)
            network.eval()
            with torch.no_grad():
                loss = validate()
            if not math.isfinite(loss):
                raise InputError(f"training diverged at step {standing.step}; try another seed")
            if loss < standing.best_loss:
                standing.best_loss, standing.best_check = loss, standing.checks_done
                best = copy.deepcopy(network.state_dict())
            progress.console.print(
                f"step {standing.step}, {standing.seconds:.0f} s: validation loss {loss:.4f}"
            )
            if standing.checks_done - standing.best_check >= plan.patience:
                progress.console.print("Stopping early: the validation loss no longer improves.")
                standing.checks_done = plan.checks
            if plan.checkpoint:
                states = [optimizer.state_dict() for optimizer in optimizers]
                saved = {"network": network.state_dict(), "optimizers": states, "best": best}
                with whole_file(plan.checkpoint) as staged:
                    torch.save(saved | {"standing": vars(standing)}, staged)
    network.load_state_dict(best)
    network.eval()
    return standing.best_loss
