"""Random expressions of a given dtype, and indices that are proved to be in range."""

from random import Random

from graphfuzz.tir import ir
from graphfuzz.tir.ir import BOOL, FLOATS, Expr, op
from graphfuzz.tir.sites import Scope

_SMALL = (0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 16, -1, -2, -3, -4, -8)
_DIVISORS = (1, 2, 2, 2, 3, 3, 4, 4, 4, 5, 6, 8, 16, -1, -2, -3, -4)
_FRACTIONS = (0, 1, 1, -1, 2, 0.5, -0.5, 1.5, 0.25, 3, -2.5, 0.1)
_ON_INTEGERS = {"+": 5, "-": 4, "*": 4, "//": 4, "%": 4, "truncdiv": 1, "truncmod": 1, "min": 2, "max": 2}
_ON_INTEGERS |= {
    "choice": 2,
    "Cast": 1,
    "bitwise_and": 1,
    "bitwise_or": 1,
    "bitwise_xor": 1,
    "shift_right": 1,
}
_ON_INTEGERS |= {"shift_left": 1, "abs": 1}
_ON_FLOATS = {"+": 5, "-": 3, "*": 4, "/": 1, "min": 2, "max": 2, "choice": 3, "Cast": 3, "abs": 1}
_ON_FLOATS |= {"floor": 1, "ceil": 1, "tanh": 1}
_ON_BOOLS = {"compare": 8, "and": 2, "or": 2, "not": 1, "choice": 1}


class Expressions:
    def __init__(self, random: Random, scope: Scope) -> None:
        self.random, self.scope = random, scope

    def any(self, dtype: str, depth: int, loads: bool = True) -> Expr:
        if depth <= 0 and dtype != BOOL:
            return self._leaf(dtype, loads)
        if dtype == BOOL and depth <= 1:
            return self._comparison(depth, loads)
        return self.around(self.any(dtype, depth - 1, loads), depth - 1, loads)

    def around(self, expr: Expr, depth: int = 1, loads: bool = True) -> Expr:
        """One more operation, of the same dtype, with `expr` among its operands."""
        dtype, random = expr.dtype, self.random
        table = _ON_BOOLS if dtype == BOOL else _ON_FLOATS if dtype in FLOATS else _ON_INTEGERS
        (name,) = random.choices(list(table), list(table.values()))
        other = self.any(dtype, random.randint(0, depth), loads)
        operands = random.sample([expr, other], 2)
        if name == "compare":
            return op(random.choice(("and", "or")), expr, self._comparison(depth, loads))
        if name == "choice":
            return op(random.choice(ir.CHOICES), self.any(BOOL, depth, loads), *operands)
        if name == "Cast":
            through = random.choice(("int32", "int64", "float32", "float64") if loads else ("int32", "int64"))
            return ir.cast(self.around(ir.cast(expr, through), 0, loads), dtype)
        if name in ir.DIVISIONS or name == "/":
            return op(name, expr, self._divisor(other))
        if name.startswith("shift"):
            return op(name, expr, ir.const(random.randint(0, 3), dtype))
        if name == "*" and dtype not in FLOATS and random.random() < 0.8:
            return op(name, expr, self.constant(dtype))
        return op(name, expr) if name in ("not", "abs", "floor", "ceil", "tanh") else op(name, *operands)

    def constant(self, dtype: str) -> Expr:
        low, high = ir.LIMITS[dtype]
        if dtype in FLOATS:
            return ir.const(self.random.choice(_FRACTIONS), dtype)
        if self.random.random() < 0.06:
            far = (high, high - 1, high - 7, low, low + 1, high // 2 + 1, 2**31, 2**32, 2**16, 255)
            return ir.const(min(self.random.choice(far), high), dtype)
        return ir.const(min(max(self.random.choice(_SMALL), low), high), dtype)

    def index(self, size: int, dtype: str) -> Expr:
        fitting = [var for var, (low, high) in self.scope.ranges.items() if low >= 0 and high < size]
        fitting = [var for var in fitting if var.dtype in ("int32", "int64")]
        if fitting and self.random.random() < 0.5:
            return self.random.choice(fitting)
        return self.confined(self.any(dtype, self.random.randint(0, 2), loads=False), 0, size - 1)

    def confined(self, expr: Expr, least: int, most: int) -> Expr:
        """`expr`, shifted, clamped or wrapped as far as it takes to prove it within the bounds."""
        (low, high), dtype = self.scope.bounds(expr), expr.dtype
        if least <= low and high <= most:
            return expr
        if high - low <= most - least and abs(least - low) <= ir.LIMITS[dtype][1]:
            return op("+", expr, ir.const(least - low, dtype))
        if self.random.random() < 0.6:
            wrapped = op("%", expr, ir.const(most - least + 1, dtype))
            return op("+", wrapped, ir.const(least, dtype)) if least else wrapped
        expr = op("min", expr, ir.const(most, dtype)) if high > most else expr
        return op("max", expr, ir.const(least, dtype)) if low < least else expr

    def load(self, buffer: ir.Buffer) -> ir.Load:
        return ir.Load(buffer, tuple(self.index(size, self.index_dtype()) for size in buffer.shape))

    def index_dtype(self) -> str:
        return next((var.dtype for var in self.scope.ranges if var.dtype in ("int32", "int64")), "int32")

    def _leaf(self, dtype: str, loads: bool) -> Expr:
        luck, buffers = self.random.random(), self.scope.buffers
        variables = [var for var in self.scope.ranges if loads or var.dtype in ir.INTEGERS]
        if loads and buffers and luck < 0.45:
            alike = [buffer for buffer in buffers if buffer.dtype == dtype]
            return ir.cast(self.load(self.random.choice(alike or buffers)), dtype)
        if variables and luck < 0.75:
            return ir.cast(self.random.choice(variables), dtype)
        return self.constant(dtype)

    def _comparison(self, depth: int, loads: bool) -> Expr:
        on_data = loads and self.scope.buffers and self.random.random() < 0.3
        dtype = self.random.choice(self.scope.buffers).dtype if on_data else self.index_dtype()
        dtype = "int32" if dtype == BOOL else dtype
        left = self.any(dtype, self.random.randint(0, depth), bool(on_data))
        low, high = self.scope.bounds(left)
        if high - low < 1000 and self.random.random() < 0.7:  # a bound that sometimes holds
            right: Expr = ir.const(self.random.randint(int(low), int(high)), dtype)
        else:
            right = self.any(dtype, self.random.randint(0, 1), bool(on_data))
        return op(self.random.choice(ir.COMPARISONS), left, right)

    def _divisor(self, candidate: Expr) -> Expr:
        dtype, (low, high) = candidate.dtype, self.scope.bounds(candidate)
        if self.random.random() < 0.8 or dtype in FLOATS:
            return ir.const(self.random.choice([n for n in _DIVISORS if n >= ir.LIMITS[dtype][0]]), dtype)
        return candidate if low > 0 or high < 0 else op("max", candidate, ir.const(1, dtype))
