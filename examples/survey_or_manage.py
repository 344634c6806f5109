"""When to manage a species that is rarely seen, when to look for it, and when to give up.

The question is that of Chades and others (2008). The figures here are made up.
"""

import valuefn as vf

WORTH, MANAGING, SURVEYING = 175.0, 19.0, 11.0


def surviving(chance):
    return [[chance, 1 - chance], [0, 1]]


def detecting(chance):
    return [[chance, 1 - chance], [0, 1]]


model = vf.POMDP(
    [surviving(0.95), surviving(0.9), surviving(0.9)],
    [detecting(0.01), detecting(0.78), detecting(0.01)],
    [[WORTH - MANAGING, WORTH - SURVEYING, WORTH], [-MANAGING, -SURVEYING, 0]],
    discount=0.95,
    start="extant",
    states=["extant", "extinct"],
    actions=["manage", "survey", "stop"],
    observations=["seen", "not seen"],
)
solution = vf.solve(model)
print(solution)

agent, years = solution.controller(), []
for _ in range(40):
    years.append(agent.action)
    agent.step("not seen")
print(
    "If it is not seen again:",
    ", ".join(f"{a} {years.count(a)} years" for a in dict.fromkeys(years)),
)
assert list(dict.fromkeys(years)) == ["manage", "survey", "stop"]

# The graph needs no belief: each node has an action, and each observation names the next node.
graph = solution.policy_graph
print(graph)
assert vf.evaluate(model, graph).upper >= solution.lower
vf.save(solution, "survey_or_manage.pg")
vf.plot(graph).figure.savefig("survey_or_manage.png")
