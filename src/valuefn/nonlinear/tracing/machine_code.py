"""Turn CasADi's list of instructions into machine code, through LLVM, with no compiler."""

from __future__ import annotations

import functools
import struct
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import casadi
import numba
from llvmlite import binding
from numba.core.codegen import get_host_cpu_features

from valuefn.core.errors import ModelError
from valuefn.nonlinear.stages import CALL_FIELDS

#: The most instructions in one function, which take about a minute to compile.
MOST_INSTRUCTIONS = 5_000_000

# Optimised code is about twice as fast, but takes five times as long to make.
_MOST_OPTIMISED = 6_000

_ONE, _ZERO = "1.0", "0.0"
_ARITHMETIC = {"ADD": "fadd", "SUB": "fsub", "MUL": "fmul", "DIV": "fdiv"}
_COMPARISONS = {"LT": "olt", "LE": "ole", "EQ": "oeq", "NE": "une"}
_CALLS = {
    **{
        name: f"llvm.{name.lower()}.f64"
        for name in ["SIN", "COS", "EXP", "LOG", "SQRT", "FABS", "FLOOR", "CEIL", "COPYSIGN", "POW"]
    },
    **{
        name: name.lower()
        for name in [
            *["TAN", "ASIN", "ACOS", "ATAN", "ATAN2", "ERF", "LOG1P", "EXPM1", "HYPOT", "FMOD"],
            *["SINH", "COSH", "TANH", "ASINH", "ACOSH", "ATANH", "REMAINDER"],
        ]
    },
    # Like NumPy's, these pass a NaN on.
    "FMIN": "llvm.minimum.f64",
    "FMAX": "llvm.maximum.f64",
    "CONSTPOW": "llvm.pow.f64",
}
_NAMES = {getattr(casadi, name): name[3:] for name in dir(casadi) if name.startswith("OP_")}

Loader = Callable[[int], str]


def _literal(number: float) -> str:
    return "0x" + struct.pack(">d", number).hex()


class Body:
    """The text of one function, whose only argument points to a `stages.Call`."""

    def __init__(self, *, exact: bool) -> None:
        """With ``exact``, each operation rounds as NumPy's does, so that plans replay."""
        self.name, self.declarations = f"stage{id(self)}", set[str]()
        self._flags = "" if exact else "contract arcp "
        self._lines: list[str] = []
        self.fields = {
            field: self.line(
                f"load {'i64' if field == 'step' else 'ptr'}, ptr {self._place('%call', i)}"
            )
            for i, field in enumerate(CALL_FIELDS)
        }

    def line(self, text: str) -> str:
        name = f"%v{len(self._lines)}"
        self._lines.append(f"{name} = {text}")
        return name

    def _place(self, pointer: str, index: int | str) -> str:
        return self.line(f"getelementptr double, ptr {pointer}, i64 {index}")

    def reader(self, pointer: str, start: int | str = 0) -> Loader:
        first = self._place(pointer, start)
        return lambda index: self.line(f"load double, ptr {self._place(first, index)}")

    def store(self, index: int, value: str) -> None:
        place = self._place(self.fields["out"], index)
        self._lines.append(f"store double {value}, ptr {place}")

    def call(self, callee: str, *values: str) -> str:
        kinds = ", ".join(["double"] * len(values))
        self.declarations.add(f"declare double @{callee}({kinds}) memory(none) nounwind")
        return self.line(f"call double @{callee}({', '.join(f'double {v}' for v in values)})")

    def _test(self, test: str, a: str, b: str = _ZERO) -> str:
        return self.line(f"fcmp {test} double {a}, {b}")

    def _select(self, condition: str, a: str = _ONE, b: str = _ZERO) -> str:
        return self.line(f"select i1 {condition}, double {a}, double {b}")

    def operate(self, name: str, *values: str) -> str:
        a, b = values[0], values[-1]
        if name in _ARITHMETIC:
            return self.line(f"{_ARITHMETIC[name]} {self._flags}double {a}, {b}")
        if name in _CALLS:
            return self.call(_CALLS[name], *values)
        if name in _COMPARISONS:
            return self._select(self._test(_COMPARISONS[name], a, b))
        match name:
            case "ASSIGN":
                return a
            case "NEG":
                return self.line(f"fneg double {a}")
            case "SQ" | "TWICE":
                return self.operate("MUL" if name == "SQ" else "ADD", a, a)
            case "INV":
                return self.operate("DIV", _ONE, a)
            case "NOT":
                return self.operate("EQ", a, _ZERO)
            case "AND" | "OR":
                tests = ", ".join(self._test("une", value) for value in values)
                return self._select(self.line(f"{name.lower()} i1 {tests}"))
            case "IF_ELSE_ZERO":
                return self._select(self._test("une", a), b)
            case "SIGN":
                return self._select(self._test("one", a), self.call(_CALLS["COPYSIGN"], _ONE, a), a)
        raise ModelError(
            f"CasADi's operation {name} cannot be compiled. "
            'Do without it, or pass derivatives="finite_difference".'
        )

    def transcribe(
        self, function: Any, inputs: Sequence[Loader], output: Callable[[int, str], None]
    ) -> None:
        """Add a function with one result, whose entries are handed to ``output``."""
        count = function.n_instructions()
        if count > MOST_INSTRUCTIONS:
            raise ModelError(
                f"The functions and their derivatives come to {count:,} operations, and the limit "
                f'is {MOST_INSTRUCTIONS:,}. Pass derivatives="finite_difference".'
            )
        values: dict[int, str] = {}
        for k in range(count):
            name, sources = _NAMES[function.instruction_id(k)], function.instruction_input(k)
            target = function.instruction_output(k)
            if name == "OUTPUT":
                output(target[1], values[sources[0]])
            elif name == "INPUT":
                values[target[0]] = inputs[sources[0]](sources[1])
            elif name == "CONST":
                values[target[0]] = _literal(function.instruction_constant(k))
            else:
                values[target[0]] = self.operate(name, *[values[source] for source in sources])

    def __len__(self) -> int:
        return len(self._lines)

    def __str__(self) -> str:
        lines = "\n".join(self._lines)
        return f"define void @{self.name}(ptr %call) nounwind {{\n{lines}\nret void\n}}"


@functools.cache
def _processor() -> tuple[str, str]:
    """The processor that Numba compiles for."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    name, features = numba.config.CPU_NAME, numba.config.CPU_FEATURES
    return (
        binding.get_host_cpu_name() if name is None else name,
        get_host_cpu_features() if features is None else features,
    )


class MachineCode:
    """Compiled functions, whose ``addresses`` by name are valid while this object lives."""

    def __init__(self, bodies: Iterable[Body]) -> None:
        self.addresses: dict[str, int] = {}
        groups: dict[int, list[Body]] = {}
        for body in bodies:
            groups.setdefault(int(len(body) <= _MOST_OPTIMISED), []).append(body)
        for level, group in groups.items():
            self._compile(group, level)

    def _compile(self, bodies: list[Body], level: int) -> None:
        target, context = binding.Target.from_default_triple(), binding.create_context()
        machine = target.create_target_machine(*_processor(), opt=level, jit=True)
        declarations = sorted({line for body in bodies for line in body.declarations})
        module = binding.parse_assembly("\n".join([*declarations, *map(str, bodies)]), context)
        engine = binding.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        self.addresses |= {body.name: engine.get_function_address(body.name) for body in bodies}
        # The collector would free the two in any order, but the engine needs its context.
        weakref.finalize(self, lambda: (engine.close(), context.close())).atexit = False
