"""The same algorithms as jitted JAX scans, and in MushroomRL."""

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)


def ready(function, *arguments):
    """Return a call of a compiled function on inputs that JAX already holds."""
    compiled, held = jax.jit(function), jax.device_put(arguments)
    return lambda _=None: jax.block_until_ready(compiled(*held))


def _choose(scores, epsilon, draws):
    best = scores == scores.max()
    pool = jnp.cumsum(best | (draws[0] < epsilon))
    return jnp.argmax(pool > draws[1] * pool[-1])


def q_learning(env, steps, discount, step_size, epsilon, real):
    table, n_actions = env.unwrapped.P, env.action_space.n
    most = max(len(outcomes) for row in table.values() for outcomes in row.values())
    listed = np.zeros((len(table), n_actions, most, 4))
    for state, row in table.items():
        for action, outcomes in row.items():
            listed[state, action, : len(outcomes)] = outcomes
    starts = np.flatnonzero(env.unwrapped.initial_state_distrib)

    def learn(running, targets, rewards, ends, starts):
        def step(carry, draws):
            q, state = carry
            action = _choose(q[state], epsilon, draws)
            entry = jnp.argmax(running[state, action] > draws[2])
            reached, ended = targets[state, action, entry], ends[state, action, entry]
            target = rewards[state, action, entry] + discount * ~ended * q[reached].max()
            q = q.at[state, action].add(step_size * (target - q[state, action]))
            fresh = starts[(draws[1] * 4096 % 1 * starts.size).astype(int)]
            return (q, jnp.where(ended, fresh, reached)), None

        draws = jax.random.uniform(jax.random.key(0, impl="rbg"), (steps, 3), real)
        return jax.lax.scan(step, (jnp.zeros(rewards.shape[:2], real), starts[0]), draws)[0][0]

    chances, targets, rewards, ends = np.moveaxis(listed, -1, 0)
    tables = chances.cumsum(-1).astype(real), targets.astype(int), rewards.astype(real), ends != 0
    return ready(learn, *tables, starts)


def td(data, discount, step_size, real):
    def learn(*columns):
        def step(values, row):
            state, reward, reached, ended = row
            target = reward + jnp.where(ended, 0, discount * values[reached])
            return values.at[state].add(step_size * (target - values[state])), None

        return jax.lax.scan(step, jnp.zeros(data.n_states, real), columns)[0]

    return ready(learn, data.states, data.rewards.astype(real), data.next_states, data.terminated)


def mountain_car(steps, lam, step_size, tilings, tiles, real):
    """True-online SARSA(lambda), or SARSA with no trace at all. Returns the episodes played."""
    low, sides = np.array([-1.2, -0.07], real), np.array([1.7, 0.14], real)
    shifts = (np.outer(np.arange(tilings), [1, 3]) % tilings / tilings).astype(real)
    size = tilings * (tiles + 1) ** 2

    def encode(state):
        cells = ((state - low) / sides * tiles + shifts).astype(jnp.int32)
        return np.arange(tilings) * (tiles + 1) ** 2 + cells[:, 0] + cells[:, 1] * (tiles + 1)

    def step(carry, draws):
        weights, trace, old, state, active, action, episodes = carry
        speed = state[1] + 0.001 * (action - 1).astype(real) - 0.0025 * jnp.cos(3 * state[0])
        speed = jnp.clip(speed, -0.07, 0.07)
        position = jnp.clip(state[0] + speed, -1.2, 0.5)
        ended = position >= 0.5
        reached = jnp.stack([position, jnp.where(position <= -1.2, 0, speed)])
        state = jnp.where(ended, jnp.stack([-0.6 + 0.2 * draws[2], 0 * speed]), reached)
        ahead = encode(state)
        scores = weights[ahead].sum(axis=0)
        chosen = _choose(scores, 0.0, draws)
        value, following = weights[active, action].sum(), jnp.where(ended, 0, scores[chosen])
        error = following - 1 - value
        if lam:
            overlap = trace[active, action].sum()
            trace = (lam * trace).at[active, action].add(1 - step_size * lam * overlap)
            weights = weights + step_size * (error + value - old) * trace
            weights = weights.at[active, action].add(-step_size * (value - old))
            trace = jnp.where(ended, 0, trace)
        else:
            weights = weights.at[active, action].add(step_size * error)
        return (weights, trace, following, state, ahead, chosen, episodes + ended), None

    def learn(state):
        blank = jnp.zeros((size, 3), real)
        draws = jax.random.uniform(jax.random.key(0, impl="rbg"), (steps, 3), real)
        first = blank, blank, state[1], state, encode(state), jnp.int64(0), jnp.int64(0)
        return jax.lax.scan(step, first, draws)[0][-1]

    return ready(learn, np.array([-0.5, 0], real))


def network(data, weights, discount, step_size, real):
    def value(own, state):
        inner, bias, outer, level = own
        return jax.nn.relu(state @ inner + bias) @ outer + level

    def learn(own, *columns):
        def step(own, row):
            state, reward, reached, ended = row
            now, gradient = jax.value_and_grad(value)(own, state)
            error = reward + jnp.where(ended, 0, discount * value(own, reached)) - now
            return jax.tree.map(lambda w, g: w + step_size * error * g, own, gradient), None

        return jax.lax.scan(step, own, columns)[0]

    weights = weights.astype(real)
    columns = (column.astype(real) for column in (data.states, data.rewards, data.next_states))
    own = weights[:-3], weights[-3], weights[-2], weights[-1, 0]
    return ready(learn, own, *columns, data.terminated)


def mushroom_q_learning(model, steps, step_size, epsilon):
    from mushroom_rl.algorithms.value import QLearning
    from mushroom_rl.environments import FiniteMDP

    chances = model.transitions.toarray().reshape(model.n_states, model.n_actions, -1)
    rewards = np.broadcast_to(model.rewards[..., None], chances.shape)
    world = FiniteMDP(chances, rewards, model.start, model.discount)
    return _mushroom(world, steps, epsilon, lambda *given: QLearning(*given, _constant(step_size)))


def mushroom_mountain_car(steps, lam, step_size, tilings, tiles):
    import gymnasium
    from mushroom_rl.algorithms.value import TrueOnlineSARSALambda
    from mushroom_rl.core import Environment, MDPInfo
    from mushroom_rl.features import Features
    from mushroom_rl.features.tiles import Tiles
    from mushroom_rl.utils import spaces

    class Car(Environment):
        def __init__(self):
            self.env = gymnasium.make("MountainCar-v0").unwrapped
            box = spaces.Box(self.env.low.astype(float), self.env.high.astype(float))
            super().__init__(MDPInfo(box, spaces.Discrete(3), 1.0, np.inf))

        def reset(self, state=None):
            return self.env.reset()[0]

        def step(self, action):
            return *self.env.step(int(action[0]))[:3], {}

    world = Car()
    box = world.info.observation_space
    features = Features(tilings=Tiles.generate(tilings, [tiles] * 2, box.low, box.high))
    shapes = {"input_shape": (features.size,), "output_shape": (3,), "n_actions": 3}

    def agent(*given):
        return TrueOnlineSARSALambda(*given, _constant(step_size), lam, features, shapes)

    return _mushroom(world, steps, 0.0, agent)


def _constant(value):
    from mushroom_rl.utils.parameters import Parameter

    return Parameter(value)


def _mushroom(world, steps, epsilon, agent):
    from mushroom_rl.core import Core
    from mushroom_rl.policy import EpsGreedy

    def call(_=None):
        core = Core(agent(world.info, EpsGreedy(_constant(epsilon))), world)
        core.learn(n_steps=steps, n_steps_per_fit=1, quiet=True)

    return call
