import pytest
import torch

from riser_models.training.loop import TrainingSchedule, fit


def run(schedule, stop_at=None, validation_losses=None):
    torch.manual_seed(0)
    network, steps = torch.nn.Linear(4, 1), []

    def next_loss(step):
        if step == stop_at:
            raise KeyboardInterrupt
        steps.append(step)
        inputs = torch.randn(8, 4, generator=torch.Generator().manual_seed(step))
        return (network(inputs) - inputs.sum(1, keepdim=True)).square().mean()

    def validate():
        return next(validation_losses) if validation_losses else (network.weight - 1).square().sum().item()

    return fit(network, next_loss, validate, schedule), network.weight.tolist(), steps


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path):
    schedule = TrainingSchedule(
        200, learning_rate=0.05, checks=5, checkpoint=tmp_path / "checkpoint", device="cpu"
    )
    with pytest.raises(KeyboardInterrupt):
        run(schedule, stop_at=100)
    loss, weights, steps = run(schedule)
    assert 80 <= steps[0] < 100
    assert (loss, weights) == run(TrainingSchedule(200, learning_rate=0.05, checks=5, device="cpu"))[:2]
    assert loss < 0.1


def test_training_stops_early_and_keeps_its_best_weights():
    schedule = TrainingSchedule(400, checks=10, patience=2, device="cpu")
    loss, weights, steps = run(schedule, validation_losses=iter([3, 1, 2, 2]))
    assert (loss, steps[-1]) == (1, 160)
    assert weights != run(schedule, validation_losses=iter([3, 2, 1, 2, 2]))[1]
