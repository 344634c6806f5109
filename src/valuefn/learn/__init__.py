"""Values and policies from samples: logs, a simulator or an environment."""

from valuefn.learn.control import q_learning, sarsa
from valuefn.learn.curve import Curve
from valuefn.learn.estimate import Estimate
from valuefn.learn.learned_policy import LearnedPolicy
from valuefn.learn.prediction import gradient_td, lstd, monte_carlo, td
from valuefn.learn.returns import discounted_returns, lambda_returns, n_step_returns

__all__ = [
    "Curve",
    "Estimate",
    "LearnedPolicy",
    "discounted_returns",
    "gradient_td",
    "lambda_returns",
    "lstd",
    "monte_carlo",
    "n_step_returns",
    "q_learning",
    "sarsa",
    "td",
]
