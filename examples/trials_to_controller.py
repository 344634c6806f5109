"""From logged trials to a running output-feedback controller.

A mass hangs from a weak spring. On the test bench both its position and its speed are logged.
In service there is only a noisy position sensor, and the mass is to be held at 0.5.
"""

import numpy as np

import valuefn as vf

# The plant stands in for the hardware. The design below sees only its logs.
plant = vf.LinearSystem.from_continuous(
    [[0, 1], [-2, -0.1]], [0, 1], dt=0.05, offset=[0, -1], process_noise=[1e-4, 0.02]
)
costs = {"state_cost": [10, 1], "action_cost": 0.1}
rng = np.random.default_rng(0)
logs = vf.simulate(vf.LQR(plant, **costs), lambda state: 3 * rng.normal(), episodes=20, steps=200)

fit = vf.fit_linear(logs.states.reshape(20, 200, 2), logs.actions.reshape(20, 200, 1))
print(fit)
print("B =", fit.system.B[:, 0].round(4), "+-", fit.standard_errors.B[:, 0].round(4))

sensor = {"C": [1, 0], "observation_noise": 0.02**2, "initial_cov": 0.1}
design = vf.solve(vf.LQG(fit.system.replace(**sensor), **costs, target=[0.5, 0]))
print(design)

# In service, each reading goes to controller.step(), which returns the force to apply.
controller = design.controller()
service = vf.LQG(plant.replace(**sensor), **costs, target=[0.5, 0])
run = vf.simulate(service, controller, episodes=10, steps=3000)
settled = run.rewards.reshape(10, 3000)[:, 200:]

print(f"cost per step, predicted from the fit:     {design.average_cost:.4f}")
print(f"cost per step, exact on the plant:         {vf.evaluate(service, design).average_cost:.4f}")
print(f"cost per step, simulated on the plant:     {settled.mean():.4f}")
print(f"cost per step, had the plant been known:   {vf.solve(service).average_cost:.4f}")
