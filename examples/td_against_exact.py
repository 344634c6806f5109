"""Estimate a policy's values on FrozenLake from samples, and compare them with the exact ones."""

import gymnasium
import numpy as np

import valuefn as vf

DISCOUNT = 0.95
lake = gymnasium.make("FrozenLake-v1")
model = vf.MDP.from_gymnasium(lake, discount=DISCOUNT)
exact = vf.solve(model)

data = vf.simulate(lake, exact, episodes=2000, discount=DISCOUNT)
print(f"exact value {exact.value:.4f}; sampled {data.interval[0]:.4f} to {data.interval[1]:.4f}")
estimates = {
    "TD(0)": vf.learn.td(data, discount=DISCOUNT),
    "TD(0.8)": vf.learn.td(data, discount=DISCOUNT, lam=0.8),
    "LSTD": vf.learn.lstd(data, discount=DISCOUNT),
}
for name, estimate in estimates.items():
    error = np.nanmax(abs(estimate.values - exact.values))
    print(f"{name:8} is off by at most {error:.3f} after {len(data):,} steps")
    assert error < 0.06
