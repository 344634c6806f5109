"""From a function that describes perishable stock to an ordering rule that fits on a card."""

from collections import namedtuple

from scipy.stats import poisson

import valuefn as vf

Stock = namedtuple("Stock", ["fresh", "day_old", "last_day"])
DEMAND = [*poisson.pmf(range(14), 4), poisson.sf(13, 4)]


def outcomes(stock, order):
    for demand, chance in enumerate(DEMAND):
        left, unmet = [], demand
        for units in reversed(stock):  # the oldest is sold first
            left.append(max(units - unmet, 0))
            unmet = max(unmet - units, 0)
        expired, day_old, fresh = left
        cost = 3 * order + 9 * unmet + 7 * expired + fresh + day_old
        yield chance, Stock(order, fresh, day_old), cost


model = vf.MDP.from_function(
    outcomes, range(11), start=Stock(0, 0, 0), minimize=True, discount=0.98
)
best = vf.solve(model)
rule = vf.explain(best, max_leaves=3, features={"stock": sum})
print(best, rule, sep="\n")
assert rule.loss < 0.01 * best.value
