"""From a maintenance spreadsheet and a limit on crew days to a report for the committee."""

from pathlib import Path

import valuefn as vf

model = vf.load(Path(__file__).with_name("bridge_crew.csv"), discount=0.95, start="good")
free = vf.solve(model)
plan = vf.solve(model, limits=[vf.Limit("crew days", per_step=2.5)])
print(plan)
print(f"The limit adds {plan.value - free.value:.2f} to a cost of {free.value:.2f}.")
print(f"One more crew day a year would save about {-plan.shadow_prices[0]:.2f}.")
vf.report(plan, "bridge_budget.html", title="Bridge upkeep with 2.5 crew days a year")
