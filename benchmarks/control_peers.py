"""A `ControlProblem` for CasADi's Fatrop and IPOPT, and the unicycle for Crocoddyl."""

import casadi
import crocoddyl
import numpy as np

import valuefn as vf
from valuefn.nonlinear.functions import Functions
from valuefn.nonlinear.tracing.trace import Trace

SOLVERS = {
    "Fatrop": ("fatrop", {"structure_detection": "auto", "fatrop": {"print_level": 0}}),
    "IPOPT": ("ipopt", {"ipopt": {"print_level": 0, "sb": "yes"}}),
}
_GCC = {
    "jit": True,
    "compiler": "shell",
    "jit_cleanup": False,
    "jit_options": {"flags": ["-O2", "-march=native"], "cleanup": False},
}


def _stage_functions(problem):
    n, m = problem.n_states, problem.n_actions
    functions = Functions(
        problem._model.given, problem.start, problem.initial_actions[0], np.empty(0)
    )
    trace = Trace(n, m, (0,))
    following, cost, limits = map(trace.of, functions.running)
    _, final_cost, final_limits = map(trace.of, functions.final)
    options, point = {"cse": True}, [trace.state, trace.action]
    return (
        casadi.Function("step", point, [following], options),
        casadi.Function("cost", point, [casadi.sum1(cost), limits], options),
        casadi.Function("end", [trace.state], [casadi.sum1(final_cost), final_limits], options),
    )


def by_casadi(problem, name, *, compiled):
    """Multiple shooting from the same first rollout. Returns a call that gives the least cost."""
    step, cost, end = _stage_functions(problem)
    n, m, steps = problem.n_states, problem.n_actions, problem.horizon
    states = [casadi.MX.sym("x", n) for _ in range(steps + 1)]
    first = vf.evaluate(problem, problem.initial_actions)
    lower, upper = first.action_bounds
    unknowns, guess, box, rows, equal, total = [], [], [], [], [], 0

    def require(row, is_equality):
        rows.append(row)
        equal.extend([is_equality] * row.numel())

    for t in range(steps):
        x, u = states[t], casadi.MX.sym("u", m)
        unknowns += [x, u]
        guess += [*first.states[t], *first.actions[t]]
        box += [(-np.inf, np.inf)] * n + list(zip(lower, upper, strict=True))
        paid, limits = cost(x, u)
        total += paid
        require(states[t + 1] - step(x, u), True)
        if t == 0:
            require(x - problem.start, True)
        require(limits, False)
    paid, limits = end(states[-1])
    # These problems' final constraints come in opposite pairs, which the peers take as equalities.
    require(limits[: limits.numel() // 2, 0], True)
    plugin, options = SOLVERS[name]
    options = options | {"print_time": False, "equality": equal, "show_eval_warnings": False}
    options[plugin] = options[plugin] | {"tol": 1e-7, "max_iter": 1000}
    program = {
        "x": casadi.vertcat(*unknowns, states[-1]),
        "f": total + paid,
        "g": casadi.vertcat(*rows),
    }
    solver = casadi.nlpsol(
        "peer", plugin, program, options | (_GCC if compiled else {"expand": True})
    )
    low, high = np.array(box + [(-np.inf, np.inf)] * n).T
    arguments = {"x0": [*guess, *first.states[-1]], "lbx": low, "ubx": high, "ubg": 0.0}
    arguments = {
        k: casadi.DM(v) for k, v in (arguments | {"lbg": np.where(equal, 0, -np.inf)}).items()
    }
    return lambda: float(solver.call(arguments)["f"])


def crocoddyl_unicycle(problem, solver_class):
    model = crocoddyl.ActionModelUnicycle()
    model.costWeights = np.array([10.0, 1.0])
    shooting = crocoddyl.ShootingProblem(problem.start.copy(), [model] * problem.horizon, model)
    solver = solver_class(shooting)
    actions = crocoddyl.StdVec_VectorXs()
    actions.extend(list(problem.initial_actions.copy()))
    return solver, shooting.rollout(actions), actions
