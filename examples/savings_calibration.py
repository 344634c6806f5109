"""Find the discount at which households hold as much wealth as the data say.

Each try changes only the discount, so it shares the storage and starts from the last values.
"""

import numpy as np
from scipy.optimize import brentq

import valuefn as vf

INTEREST, TARGET_WEALTH = 0.02, 3.0
ASSETS = np.linspace(0, 40, 200) ** 2 / 40
INCOMES = np.array([0.5, 1.0, 1.5])
MOVES = np.array([[0.8, 0.2, 0.0], [0.1, 0.8, 0.1], [0.0, 0.2, 0.8]])


def cash(state):
    held, income = state
    return (1 + INTEREST) * ASSETS[held] + INCOMES[income]


def outcomes(state, kept):
    utility = -1 / (cash(state) - ASSETS[kept])
    for income, chance in enumerate(MOVES[state[1]]):
        yield chance, (kept, income), utility


def affordable(state):
    return range(np.searchsorted(ASSETS, cash(state)))


model = vf.MDP.from_function(outcomes, affordable, start=(0, 1), discount=0.95)
wealth = ASSETS[[held for held, _ in model.states]]
solution = None


def excess_wealth(discount):
    global solution
    solution = vf.solve(model.replace(discount=discount), initial=solution)
    return solution.stationary_distribution() @ wealth - TARGET_WEALTH


discount, search = brentq(excess_wealth, 0.9, 0.979, xtol=1e-6, full_output=True)
shares = solution.stationary_distribution()
print(f"discount {discount:.4f} after {search.function_calls} solves")
print(f"mean wealth {shares @ wealth:.2f}; {shares[wealth == 0].sum():.1%} of households have none")
assert abs(shares @ wealth - TARGET_WEALTH) < 0.1
