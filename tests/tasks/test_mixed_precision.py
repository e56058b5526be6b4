"""Training in mixed precision, on a GPU if there is one."""

import pytest
import torch
from samples import checkpoint

GPU = torch.cuda.is_available()
HAS_HALVES = GPU or any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
# Plain SGD without clipping, so that a weight's change is the sum of its gradients and a wrong scale shows.
SGD = (
    "--config smoke --trainer.limit_train_batches 8 --trainer.gradient_clip_val 0 --model.net.dropout 0 "
    "--model.optimization.algorithm sgd --model.optimization.weight_decay 0 --model.optimization.learning_rate"
)


@pytest.mark.filterwarnings("error:.*reference loop")
@pytest.mark.parametrize("cell", ["lstm", "peephole"] if GPU else ["lstm"])  # cuDNN, and the generated kernels
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"] if GPU else ["bf16-mixed"])
@pytest.mark.parametrize("name", ["lstm_sine", "lstm_digits", "lstm_text"] if GPU else ["lstm_digits"])
def test_every_weight_moves_as_in_full_precision(command, name, precision, cell):
    def weights(precision, rate):
        run = f"{precision}-{rate}"
        command(f"train {name} {SGD} {rate} --model.net.cell {cell} --trainer.precision {precision} --out {run}")
        return checkpoint(run)["state_dict"]

    start, full, mixed = weights("32-true", 1e-30), weights("32-true", 0.05), weights(precision, 0.05)
    moved = {key: (full[key] - start[key]).norm() for key in start if not torch.equal(full[key], start[key])}
    errors = {key: float((mixed[key] - full[key]).norm() / distance) for key, distance in moved.items()}
    assert any("recurrent" in key for key in errors)
    assert max(errors.values()) < 0.03, errors  # bfloat16 rounds each number by up to 0.4%
    assert max(errors.values()) > 0 or not HAS_HALVES, "the run ignored its precision"
