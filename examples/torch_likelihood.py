"""A PyTorch likelihood, on a GPU if there is one. Run with: python examples/torch_likelihood.py"""

import numpy as np
import torch

import marglik as ml

device = "cuda" if torch.cuda.is_available() else "cpu"

NOISE = 0.1
times = np.linspace(0, 5, 200)
data = 2 * np.exp(-0.8 * times) + np.random.default_rng(0).normal(0, NOISE, times.size)
t, y = torch.as_tensor(times, device=device), torch.as_tensor(data, device=device)


@torch.no_grad()
def log_likelihood(p):
    """Parameters arrive as float64 NumPy arrays. The tensor can be returned as it is."""
    height, rate = (torch.as_tensor(p[name], device=device)[:, None] for name in ("height", "rate"))
    return torch.distributions.Normal(height * torch.exp(-rate * t), NOISE).log_prob(y).sum(dim=-1)


decay = ml.Model(
    prior={"height": ml.HalfNormal(5), "rate": ml.LogUniform(0.01, 10)},
    log_likelihood=log_likelihood,
    vectorized=True,
    name="decay",
)

if __name__ == "__main__":
    # A fixed batch size bounds the memory on the device.
    print(ml.evidence(decay, batch_size=256, rng=0))
