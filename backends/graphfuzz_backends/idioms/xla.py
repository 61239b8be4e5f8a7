"""jax.jit."""

from graphfuzz_backends.idioms.calls import Calls, Use, literal, wrapped
from graphfuzz_backends.xla import compiler_options


def calls(use: Use) -> Calls:
    imports, function, shapes = use.program.decode().strip().split("\n\n\n")
    name = "model" if use.name == "program" else use.name
    options = compiler_options(use.level, [], use.settings)
    if use.level == "O3":  # the default
        del options["xla_backend_optimization_level"]
    items = {key: literal(value) for key, value in options.items() if value != ""}
    if use.cure:
        always = options.get(key := "xla_disable_hlo_passes")
        items[key] = f'",".join({f"[{literal(always)}, *disabled]" if always else "disabled"})'
    build = wrapped("options = {", (f"{literal(key)}: {value}" for key, value in items.items()), "}")
    if use.stage == "run":
        build.append(f"compiled = jax.jit({name}, compiler_options=options)")
    else:
        build += [shapes, f"jax.jit({name}).lower(*shapes).compile(options)"]
    return Calls(
        imports=[
            line for line in imports.splitlines() if f"{line.split()[-1]}." in "\n".join([function, *build])
        ],
        program=function.replace("def model(", f"def {name}(", 1),
        load=['jax.config.update("jax_platforms", "cpu")', 'jax.config.update("jax_enable_x64", True)'],
        build=build,
        run=["outputs = jax.device_get(compiled(**inputs))"],
    )
