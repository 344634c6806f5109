"""The options that say which model is meant, and reading it."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import click

import valuefn as vf
from valuefn.cli.failures import BadInput
from valuefn.formats import registry
from valuefn.formats.disk import require_writable
from valuefn.formats.options import NoCriterion, Options

_Command = TypeVar("_Command", bound=Callable[..., Any])
FILE = click.Path(dir_okay=False)


def is_pomdp(item: object) -> bool:
    return type(item).__name__ == "POMDP"  # asking for the class would import its family


def together(*options: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    """Make one decorator of several, which keep their order in the help."""

    def decorate(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


model_options = together(
    click.argument("path", metavar="MODEL", type=FILE),
    click.option("--discount", type=float, help="What a reward is worth one step later."),
    click.option("--horizon", type=int, help="The number of decisions, if it is finite."),
    click.option("--average", is_flag=True, help="Optimise the long-run average per step."),
    click.option("--rewards", type=FILE, help="A second table: state, action, reward or cost."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook that has the model."),
    click.option("--start", metavar="STATE", help="The first state. Default: all equally."),
    click.option("--terminal", metavar="STATE", multiple=True, help="A state that ends it all."),
    click.option("--reward", metavar="NAME", help="DRN: the reward model."),
    click.option("--target", metavar="LABEL", help="DRN: the label of the states to reach."),
    click.option("--minimize", is_flag=True, help="DRN: seek the least total or probability."),
    click.option("--maximize", is_flag=True, help="DRN: seek the greatest."),
)


@dataclass(frozen=True)
class Source:
    """The values of `model_options`."""

    path: str
    discount: float | None
    horizon: int | None
    average: bool
    rewards: str | None
    sheet: str | None
    start: str | None
    terminal: tuple[str, ...]
    reward: str | None
    target: str | None
    minimize: bool
    maximize: bool

    @property
    def lacks_criterion(self) -> bool:
        given = self.discount is not None or self.horizon is not None or self.average
        return not given and self.is_table

    @property
    def is_table(self) -> bool:
        return registry.is_table(self.path)

    def read(self, *, any_criterion: bool = False) -> Any:
        """Return the file's model or solution."""
        if self.minimize and self.maximize:
            raise BadInput("Give --minimize or --maximize, not both.")
        # A table's labels are text. Those of other models are found by their text afterwards.
        is_table = self.is_table
        options = Options(
            *(self.discount, self.horizon, self.average),
            start=self.start if is_table else None,
            terminal=list(self.terminal) if is_table and self.terminal else None,
            rewards=self.rewards,
            sheet=self.sheet,
            reward=self.reward,
            target=self.target,
            minimize=self.minimize if self.minimize or self.maximize else None,
            any_criterion=any_criterion,
        )
        try:
            item = registry.read(self.path, options)
        except NoCriterion:
            raise BadInput(
                "The model has no criterion. Give --discount (say 0.95), --horizon or --average."
            ) from None
        if is_table or (self.start is None and not self.terminal):
            return item
        return self._with_named_states(self.finite_model(item))

    def read_model(self) -> Any:
        return self.finite_model(self.read())

    def prepare_output(self, output: str | None, kind: type | None, *inputs: str | None) -> None:
        """Refuse an output that cannot be written or must not be, before any work is done."""
        if output is None:
            return
        for given in filter(None, (self.path, self.rewards, *inputs)):
            if os.path.exists(given) and os.path.exists(output) and os.path.samefile(given, output):
                raise BadInput(f"Writing {output} would overwrite the input {given}. Name another.")
        if kind is not None:
            registry.find_writer(kind, output)
        require_writable(output)

    def finite_model(self, item: Any) -> Any:
        model = getattr(item, "model", item)
        if not (isinstance(model, vf.MDP) or is_pomdp(model)):
            raise BadInput(f"{self.path} holds a {type(item).__name__}, not a finite MDP or POMDP.")
        return model

    def _with_named_states(self, model: Any) -> Any:
        from valuefn.formats.tables.spelling import EMPTY, locate, spelt

        def find(text: str) -> int:
            index = int(locate([spelt(text)], model.states)[0])
            return model.states.index(text) if index == EMPTY else index

        if self.terminal and is_pomdp(model):
            raise BadInput(f"{self.path} holds a POMDP, to which --terminal does not apply.")
        if self.terminal:
            ended = model.terminal
            ended[list(map(find, self.terminal))] = True
            model = model.replace(terminal=ended)
        if self.start is not None:
            model = model.replace(start={model.states[find(self.start)]: 1.0})
        return model
