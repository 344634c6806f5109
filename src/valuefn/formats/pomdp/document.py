"""The XML of a .pomdpx file: its elements, its variables, and its tables."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.parsers import expat

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels
from valuefn.formats.pomdp.source import MOST_PAIRS
from valuefn.mdp.build.names import SUM_TOLERANCE

MOST_CELLS = 2**27  # in all the tables of a file
_DEEPEST, _MOST_AXES = 32, 60


@dataclass(slots=True)
class Element:
    tag: str
    attributes: dict[str, str]
    line: int
    children: list[Element] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)

    def error(self, message: str) -> ModelError:
        return ModelError(f"line {self.line}: {message}")

    def all(self, tag: str, *others: str) -> list[Element]:
        """The children with a tag. Any child must have it, or one of the ``others``."""
        for child in self.children:
            if child.tag != tag and child.tag not in others:
                expected = " or ".join(f"<{each}>" for each in dict.fromkeys((tag, *others)))
                raise child.error(f"expected {expected}, but found <{child.tag[:40]}>.")
        return [child for child in self.children if child.tag == tag]

    def find(self, tag: str) -> Element | None:
        found = [child for child in self.children if child.tag == tag]
        if len(found) > 1:
            raise found[1].error(f"expected only one <{tag}> in <{self.tag}>.")
        return found[0] if found else None

    def one(self, tag: str) -> Element:
        found = self.find(tag)
        if found is None:
            raise self.error(f"expected <{tag}> in <{self.tag}>.")
        return found

    def attribute(self, name: str) -> str:
        if name not in self.attributes:
            raise self.error(f"expected the attribute {name} in <{self.tag}>.")
        return self.attributes[name].strip()

    def words(self) -> list[str]:
        return "".join(self.parts).split()

    def numbers(self, count: int) -> Floats:
        words = self.words()
        try:
            numbers = np.array(words, np.float64)
        except ValueError as error:
            raise self.error(f"expected numbers in <{self.tag}>, but {str(error)[:80]}.") from None
        if numbers.size != count or not np.isfinite(numbers).all():
            found = " ".join(words[:5]) + f" ... ({len(words):,})" * (len(words) > 5)
            raise self.error(f"expected {count:,} finite numbers, but found {found[:80]!r}.")
        return numbers


def parse_xml(data: bytes, root: str) -> Element:
    parser, stack = expat.ParserCreate(), [Element("file", {}, 1)]

    def begin(tag: str, attributes: dict[str, str]) -> None:
        element = Element(tag, attributes, parser.CurrentLineNumber)
        if len(stack) > _DEEPEST:
            raise element.error(f"elements are nested more than {_DEEPEST} deep.")
        stack[-1].children.append(element)
        stack.append(element)

    def refuse(*declared: object) -> None:
        raise ModelError(
            f"line {parser.CurrentLineNumber}: a DOCTYPE, and any XML entities in it, are not "
            "accepted. Remove it."
        )

    parser.buffer_text = True
    parser.StartElementHandler, parser.StartDoctypeDeclHandler = begin, refuse
    parser.EndElementHandler = lambda tag: stack.pop()
    parser.CharacterDataHandler = lambda text: stack[-1].parts.append(text)
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        cause = expat.ErrorString(error.code)
        raise ModelError(f"line {error.lineno}: expected well-formed XML, but: {cause}.") from None
    except ModelError:
        raise
    except (LookupError, ValueError) as error:
        raise ModelError(f"line 1: the XML's encoding cannot be read: {error}.") from None
    return stack[0].all(root)[0]


def read_values(element: Element, name: str, prefix: str) -> Labels:
    """The values of a variable, listed or counted."""
    listed = element.find("ValueEnum")
    if listed is None:
        count = element.one("NumValues").numbers(1)[0]
        if not (1 <= count <= MOST_PAIRS and count.is_integer()):
            raise element.error(
                f"expected a number of values from 1 to the limit of {MOST_PAIRS:,}."
            )
        return _Counted(range(int(count)), prefix)
    words = listed.words()
    if not words or len(set(words)) < len(words):
        raise listed.error(f"expected one or more different names for the values of {name}.")
    return Labels(tuple(words), "value")


class _Counted(Labels):
    """The names s0, s1..., which take no memory until the model's size is known to be sane."""

    def find(self, label: str) -> int | None:
        digits = label.removeprefix(self.kind)
        fits = digits != label and digits.isascii() and digits.isdigit() and len(digits) < 10
        return super().find(int(digits)) if fits else None

    def hint(self, label: str) -> str:
        return f"The values are {self.kind}0 to {self.kind}{len(self) - 1}."


def value_names(values: Labels) -> list[str]:
    prefix = values.kind if isinstance(values, _Counted) else ""
    return [f"{prefix}{value}" for value in values]


class Factor(NamedTuple):
    """A table with an axis for each parent and, if it holds probabilities, one for ``name``."""

    name: str
    parents: list[str]
    table: Floats
    element: Element


class FactorReader:
    def __init__(self, variables: dict[str, Labels]) -> None:
        self._variables, self._cells = variables, 0

    def read(self, element: Element, subjects: list[str], parents_allowed: list[str]) -> Factor:
        is_reward = element.tag == "Func"
        name, parents = " ".join(element.one("Var").words()), element.one("Parent").words()
        if name not in subjects:
            raise element.error(f"expected <Var> to be one of {subjects}, but found {name[:40]!r}.")
        parents = [] if parents == ["null"] else parents
        for parent in parents:
            if parent not in parents_allowed or parents.count(parent) > 1 or parent == name:
                raise element.error(
                    f"{parent[:40]!r} cannot be a parent of {name}, or is one twice."
                )
        axes = parents if is_reward else [*parents, name]
        shape = [len(self._variables[axis]) for axis in axes]
        self._cells += math.prod(shape)
        if self._cells > MOST_CELLS or len(axes) > _MOST_AXES:
            raise element.error(
                f"the tables pass the limit of {MOST_CELLS:,} cells or {_MOST_AXES} axes."
            )
        parameter, table = element.one("Parameter"), np.zeros(shape)
        if parameter.attributes.get("type", "TBL").strip().upper() != "TBL":
            raise parameter.error('expected type="TBL". Decision diagrams are not supported.')
        for entry in parameter.all("Entry"):
            self._fill(table, entry, axes, is_reward)
        if not is_reward:
            self._normalise(table, element, axes)
        return Factor(name, parents, table, element)

    def _fill(self, table: Floats, entry: Element, axes: list[str], is_reward: bool) -> None:
        instance = entry.one("Instance")
        words = instance.words()
        if len(words) != len(axes):
            raise instance.error(f"expected a value for each of {axes}, but found {len(words)}.")
        index: list[int | slice] = []
        shape = []
        for word, axis, size in zip(words, axes, table.shape, strict=True):
            if word in ("*", "-"):
                index.append(slice(None))
                shape.append(size if word == "-" else 1)
            elif (place := self._variables[axis].find(word)) is not None:
                index.append(place)
            else:
                hint = self._variables[axis].hint(word[:40])
                raise instance.error(f"expected a value of {axis}, but found {word[:40]!r}. {hint}")
        given = entry.one("ValueTable" if is_reward else "ProbTable")
        keyword = "" if is_reward else " ".join(given.words()[:2]).lower()
        stepped = [size for word, size in zip(words, table.shape, strict=True) if word == "-"]
        if keyword == "uniform":
            table[tuple(index)] = 1 / table.shape[-1]
        elif keyword == "identity":
            if len(stepped) != 2 or stepped[0] != stepped[1]:
                raise given.error("identity needs two dashes, for variables of the same size.")
            table[tuple(index)] = np.eye(stepped[0]).reshape(shape)
        else:
            numbers = given.numbers(math.prod(shape))
            if not is_reward and not 0 <= numbers.min() <= numbers.max() <= 1 + SUM_TOLERANCE:
                raise given.error("expected probabilities between 0 and 1.")
            table[tuple(index)] = numbers.reshape(shape)

    def _normalise(self, table: Floats, element: Element, axes: list[str]) -> None:
        sums = table.sum(axis=-1, keepdims=True)
        wrong = np.abs(sums - 1) > SUM_TOLERANCE * (1 + 1e-9)
        if wrong.any():
            cell = np.unravel_index(wrong.argmax(), wrong.shape)
            where = ", ".join(
                f"{axis} = {value_names(self._variables[axis])[place]}"
                for axis, place in zip(axes[:-1], cell, strict=False)
            )
            raise element.error(
                f"the probabilities of {axes[-1]}{' for ' * bool(where)}{where} sum to "
                f"{sums[cell]:.12g}, not 1."
            )
        table /= sums
