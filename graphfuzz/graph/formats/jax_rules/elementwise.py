"""Arithmetic, logic, activations and casts."""

from functools import reduce

from onnx_ir import DataType

from graphfuzz.graph.formats.jax_rules.site import Rule, Site, dtype_source, numbers, template
from graphfuzz_operators.dtypes import ANY_FLOAT, FLOATS, LIMITS, NARROW_FLOATS, NARROW_INTEGERS

_SAME_NAME = "Abs Sign Floor Ceil Round Sqrt Exp Expm1 Log Log1p Sin Cos Tan Sinh Cosh Tanh IsNaN"
_INVERSES = "Asin Acos Atan Asinh Acosh Atanh"
_INFIX = {
    "Add": "+",
    "Sub": "-",
    "Mul": "*",
    "Equal": "==",
    "Greater": ">",
    "Less": "<",
    "GreaterOrEqual": ">=",
    "LessOrEqual": "<=",
    "And": "&",
    "Or": "|",
    "Xor": "^",
    "BitwiseAnd": "&",
    "BitwiseOr": "|",
    "BitwiseXor": "^",
}
_TEMPLATES = {
    **{name: f"jnp.{name.lower()}({{0}})" for name in _SAME_NAME.split()},
    **{name: f"jnp.arc{name[1:]}({{0}})" for name in _INVERSES.split()},
    **{name: f"{{0}} {sign} {{1}}" for name, sign in _INFIX.items()},
    "Identity": "{0}",
    "Neg": "-{0}",
    "Not": "~{0}",
    "BitwiseNot": "~{0}",
    "Reciprocal": "1 / {0}",
    "Erf": "lax.erf({0})",
    "Where": "jnp.where({0}, {1}, {2})",
    "Relu": "jnp.maximum({0}, 0)",
    "LeakyRelu": "jax.nn.leaky_relu({0}, {alpha})",
    "PRelu": "jnp.where({0} < 0, {0} * {1}, {0})",
    "ThresholdedRelu": "jnp.where({0} > {alpha}, {0}, 0)",
    "Shrink": "jnp.where({0} < -{lambd}, {0} + {bias}, jnp.where({0} > {lambd}, {0} - {bias}, 0))",
    "Elu": "jax.nn.elu({0}, {alpha})",
    "Celu": "jax.nn.celu({0}, {alpha})",
    "Selu": "{gamma} * jax.nn.elu({0}, {alpha})",
    "Sigmoid": "jax.nn.sigmoid({0})",
    "HardSigmoid": "jnp.clip({alpha} * {0} + {beta}, 0, 1)",
    "HardSwish": "jax.nn.hard_swish({0})",
    "Softplus": "jax.nn.softplus({0})",
    "Softsign": "jax.nn.soft_sign({0})",
    "Mish": "jax.nn.mish({0})",
    "Swish": "{0} * jax.nn.sigmoid({alpha} * {0})",
    "SwiGLU": "{0} * jax.nn.sigmoid({alpha} * {0}) * {1}",
}


def _folded(function: str) -> Rule:
    return lambda s, *operands: reduce(lambda a, b: f"{function}({a}, {b})", operands)


def _divide(s: Site, a: str, b: str) -> str:
    if s.is_float:
        return f"{a} / {b}"
    both = f"{a}, {b}" if s.shape_of(0) == s.shape_of(1) else f"*jnp.broadcast_arrays({a}, {b})"
    return f"lax.div({both})"


def _power(s: Site, x: str, y: str) -> str:
    """In the wider of the two types, so that neither operand is rounded."""
    base, exponent = s.call.dtype, s.call.operand(1).dtype
    if base == exponent or not {base, exponent} & FLOATS:
        return f"jnp.power({x}, {s.converted(y, 1)})"
    wide = DataType.DOUBLE
    if base in FLOATS and wide not in (base, exponent):
        wide = DataType.FLOAT
    power = f"jnp.power({s.converted(x, 0, wide)}, {s.converted(y, 1, wide)})"
    return power if wide == base else f"{power}.astype({dtype_source(base)})"


def _clip(s: Site, x: str, low: str | None = None, high: str | None = None) -> str:
    if s.opset < 11:
        least, most = LIMITS[s.call.dtype]
        return f"jnp.clip({x}, {numbers(max(s.min, least))}, {numbers(min(s.max, most))})"
    low, high = (bound and s.reshaped(bound, place, ()) for place, bound in enumerate((low, high), 1))
    return f"jnp.clip({x}, {low}, {high})" if low or high else x


def _is_infinite(s: Site, x: str) -> str:
    if not s.detect_negative and not s.detect_positive:
        return f"jnp.zeros({s.result_shape}, bool)"
    return f"jnp.is{'' if s.detect_negative else 'pos'}{'' if s.detect_positive else 'neg'}inf({x})"


def _gelu(s: Site, x: str) -> str:
    return f"jax.nn.gelu({x}, approximate={s.approximate == 'tanh'})"


def _cast(s: Site, x: str, *_: str) -> str:
    """To a narrow type, ONNX mostly saturates a float and rounds to the nearest integer; JAX does neither."""
    source, target = s.call.dtype, s.results[0].dtype
    if target in NARROW_FLOATS and s.call.attributes.get("saturate") != 0:
        x = x if source in FLOATS else f"{x}.astype(jnp.float32)"
        x = f"jnp.clip({x}, {LIMITS[target][0]}, {LIMITS[target][1]})"
    elif target in NARROW_INTEGERS and source in ANY_FLOAT:
        x = f"jnp.round({x})"
    return f"{x}.astype({s.result_dtype})"


RULES: dict[str, Rule] = {
    **{name: template(text) for name, text in _TEMPLATES.items()},
    "Max": _folded("jnp.maximum"),
    "Min": _folded("jnp.minimum"),
    "Sum": lambda s, *terms: " + ".join(terms),
    "Mean": lambda s, *terms: f"({' + '.join(terms)}) / {len(terms)}",
    "Div": _divide,
    "Mod": lambda s, a, b: f"jnp.fmod({a}, {b})" if s.fmod else f"{a} % {b}",
    "Pow": _power,
    "BitShift": lambda s, x, amount: f"{x} {'<<' if s.direction == 'LEFT' else '>>'} {amount}",
    "Clip": _clip,
    "IsInf": _is_infinite,
    "Gelu": _gelu,
    "GeGLU": lambda s, gate, x: f"{_gelu(s, gate)} * {x}",
    "Cast": _cast,
    "CastLike": _cast,
}
