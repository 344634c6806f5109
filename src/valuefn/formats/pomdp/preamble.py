"""The head of a .pomdp file: its discount, sense, names and start."""

from __future__ import annotations

import re

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels
from valuefn.formats.pomdp.source import MOST_OBSERVATIONS, MOST_PAIRS, require_within
from valuefn.formats.pomdp.tokens import COLON, DECIMAL, STAR, WHOLE, WORD, Tokens
from valuefn.mdp.build.names import start_distribution

HEADINGS = "discount", "values", "states", "actions", "observations", "start"
ANY = -1
_NAME = re.compile(r"[^\s,;\"'+-][^\s,;\"']*")


class Preamble:
    """Reads the tokens before ``stop``, where the first entry begins."""

    def __init__(self, tokens: Tokens, stop: int) -> None:
        self._tokens, self._stop = tokens, stop
        self._lookups: dict[str, Ints] = {}
        sections = self._sections()
        self.discount = self._discount(*sections["discount"]) if "discount" in sections else None
        self.minimize = "values" in sections and self._is_cost(*sections["values"])
        for heading in "states", "actions":
            if heading not in sections:
                raise tokens.error(stop, f"a line '{heading}:' before the first entry")
        self.states = self._labels("state", *sections["states"])
        self.actions = self._labels("action", *sections["actions"])
        try:
            require_within(len(self.states) * len(self.actions), MOST_PAIRS, "state-action pairs")
        except ModelError as error:
            raise ModelError(f"line {tokens.line(sections['states'][0])}: {error}") from None
        self.observations = None
        if "observations" in sections:
            self.observations = self._labels("observation", *sections["observations"])
        self.start = self._start(*sections["start"]) if "start" in sections else None

    def _sections(self) -> dict[str, tuple[int, int]]:
        """Find where the content of each heading begins and ends."""
        tokens = self._tokens
        heads: dict[str, tuple[int, int]] = {}
        for colon in np.flatnonzero(tokens.kinds[: self._stop] == COLON)[:8].tolist():
            head = max(colon - 1, 0)
            if head and tokens.word(head).lower() in ("include", "exclude"):
                head -= tokens.word(head - 1).lower() == "start"
            heading = tokens.word(head).lower()
            if heading not in HEADINGS or (not heads and head):
                raise tokens.error(head if heads else 0, f"one of {', '.join(HEADINGS)}, and ':'")
            if heading in heads:
                raise tokens.error(head, "each heading only once")
            heads[heading] = head, colon + 1
        if not heads:
            raise tokens.error(0, "a heading such as 'discount:'")
        stops = [*(head for head, _ in heads.values()), self._stop][1:]
        return {name: (heads[name][1], stop) for name, stop in zip(heads, stops, strict=True)}

    def _require_single(self, first: int, stop: int, fits: bool, expected: str) -> None:
        if not fits or first == stop:
            raise self._tokens.error(first, expected)
        if stop > first + 1:
            raise self._tokens.error(first + 1, "a heading and ':', or an entry")

    def _discount(self, first: int, stop: int) -> float:
        value = float(self._tokens.values[first])
        fits = self._tokens.kinds[first] <= DECIMAL and 0 <= value <= 1
        self._require_single(first, stop, fits, "a discount between 0 and 1")
        return value

    def _is_cost(self, first: int, stop: int) -> bool:
        word = self._tokens.word(first).lower().removesuffix("s")
        self._require_single(first, stop, word in ("reward", "cost"), "'reward' or 'cost'")
        return word == "cost"

    def _labels(self, kind: str, first: int, stop: int) -> Labels:
        tokens = self._tokens
        kinds, values = tokens.kinds[first:stop], tokens.values[first:stop]
        most = MOST_OBSERVATIONS if kind == "observation" else MOST_PAIRS
        if kinds.size < 2 and tokens.kinds[first] != WORD:
            fits = tokens.kinds[first] == WHOLE and 1 <= tokens.values[first] <= most
            expected = f"names of {kind}s, or their number from 1 to the limit of {most:,}"
            self._require_single(first, stop, fits, expected)
            return Labels(range(int(values[0])), kind)
        if kinds.size and (kinds == WHOLE).all() and (values == np.arange(kinds.size)).all():
            return Labels(range(kinds.size), kind)
        names: dict[str, None] = {}
        for token in range(first, max(stop, first + 1)):
            name = tokens.word(token)
            if token == stop or not _NAME.fullmatch(name):
                raise tokens.error(token, f"the name of {article(kind)}")
            if name in names:
                raise tokens.error(token, f"a name that no other {kind} has")
            names[name] = None
        return Labels(tuple(names), kind)

    def indices(self, fields: Ints, labels: Labels, *, wildcard: bool = True) -> Ints:
        """Return the index that each of some tokens names, or `ANY` for a star."""
        tokens = self._tokens
        kinds, values = tokens.kinds[fields], tokens.values[fields]
        found = np.where((kinds == WHOLE) & (values < len(labels)), values, -2).astype(np.int64)
        if wildcard:
            found[kinds == STAR] = ANY
        named = np.flatnonzero(kinds == WORD)
        if named.size:
            if labels.kind not in self._lookups:
                places = (labels.find(word) for word in tokens.words)
                self._lookups[labels.kind] = np.array([-2 if p is None else p for p in places])
            found[named] = self._lookups[labels.kind][values[named].astype(np.int64)]
        if found.min(initial=0) < ANY:
            token = int(fields[found < ANY].min())
            hint = labels.hint(tokens.word(token)) if tokens.word(token) else ""
            expected = f"{article(labels.kind)}, by its name or a number below {len(labels)}"
            raise tokens.error(token, expected, hint)
        return found

    def _start(self, first: int, stop: int) -> Floats | None:
        tokens, size = self._tokens, len(self.states)
        mode, numbers = tokens.word(first - 2).lower(), tokens.kinds[first:stop] <= DECIMAL
        if first == stop:
            raise tokens.error(first, "probabilities, or states")
        only = tokens.word(first) if mode == "start" and stop == first + 1 else ""
        if only.lower() == "uniform" and only not in self.states:
            return None
        is_index = stop == first + 1 and tokens.kinds[first] == WHOLE
        if (
            mode == "start"
            and numbers[0]
            and not (is_index and (size > 1 or not tokens.values[first]))
        ):
            if not numbers.all() or numbers.size != size:
                token = first + min(size, int(np.append(numbers, False).argmin()))
                raise tokens.error(token, f"exactly {size} probabilities after 'start:'")
            chances = tokens.values[first:stop]
        else:
            listed = np.zeros(size, np.bool_)
            listed[self.indices(np.arange(first, stop), self.states, wildcard=False)] = True
            listed ^= mode == "exclude"
            chances = listed / max(listed.sum(), 1)
        try:
            start_distribution(chances, self.states)
        except ModelError as error:
            raise ModelError(f"line {tokens.line(first)}: {error}") from None
        return chances


def article(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"
