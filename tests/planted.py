"""ONNX Runtime with faults planted in it, as a plug-in."""

from graphfuzz_backends import Backend, Release
from graphfuzz_backends.onnxruntime import OnnxRuntime
from graphfuzz_backends.sparse import OptEinsum
from graphfuzz_backends.tir import Tir
from graphfuzz_backends.torch import TorchCompile


class Planted(Backend):
    """Sin crashes, Cos hangs, Tanh hogs memory, and each of two passes has a wrong rewrite."""

    name = "planted"
    module = "onnxruntime"
    levels = ("plain", "optimized")
    declines = OnnxRuntime.declines
    places = OnnxRuntime.places

    def start(self):
        import onnx  # noqa: F401  (or the first case would pay for it)

        return Release("1.0", self.levels, OnnxRuntime().start().max_opset)

    def optional_passes(self, level):
        return ["Harmless", "DropAbsOfSub", "SwapDivOfAdd", "AlsoHarmless"]

    @staticmethod
    def build(model, level, disabled):
        import ctypes
        import time

        import onnx
        import onnxruntime

        model = onnx.load_from_string(model)
        operators = {node.op_type for node in model.graph.node}
        if "Sin" in operators:
            ctypes.string_at(0)
        if "Cos" in operators:
            time.sleep(3600)
        hoard = []
        while "Tanh" in operators:
            hoard.append(b"x" * 2**24)
        producers = {node.output[0]: node.op_type for node in model.graph.node}
        for node in model.graph.node if level == "optimized" else ():
            pair = node.op_type, producers.get(node.input[0] if node.input else "")
            if pair == ("Abs", "Sub") and "DropAbsOfSub" not in disabled:
                node.op_type = "Identity"
            if pair == ("Div", "Add") and "SwapDivOfAdd" not in disabled:
                node.op_type = "Mul"
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return onnxruntime.InferenceSession(model.SerializeToString(), options)

    @staticmethod
    def execute(compiled, inputs):
        return compiled.run(None, inputs)


class Refuser(Planted):
    name = "refuser"
    declines = ("declined",)

    @staticmethod
    def build(model, level, disabled):
        raise NotImplementedError("declined, as everything is")


class SelfDefeating(Planted):
    """Its optimizer makes something that it then declines."""

    name = "self-defeating"
    declines = ("declined",)

    @staticmethod
    def build(model, level, disabled):
        if level == "optimized":
            raise NotImplementedError("FusedThing is declined")
        return OnnxRuntime.build(model, "none", [])


class PlantedInductor(TorchCompile):
    """A pass of Inductor's turns sin into cos."""

    name = "planted-inductor"

    def start(self):
        release = super().start()
        import torch
        import torch._inductor.config

        def wrong_pass(graph):
            for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default):
                node.target = torch.ops.aten.cos.default

        torch._inductor.config.post_grad_custom_post_pass = wrong_pass
        return release


class Forgetful(Planted):
    """A release that has lost an operator."""

    name = "forgetful"
    declines = ("declined",)

    @staticmethod
    def build(model, level, disabled):
        if b"Floor" in model:
            raise NotImplementedError("Floor is declined")
        return Planted.build(model, level, disabled)


class PlantedTir(Tir):
    """Three of TVM's passes, each with a wrong rewrite."""

    name = "planted-tir"
    levels = ("minimal", "mutated")

    def start(self):
        release = super().start()
        import tvm
        import tvm_ffi
        from tvm import s_tir, tirx

        def wrong_remainder(e):  # (a + b) % c is not a % c
            return tirx.FloorMod(e.a.a, e.b) if isinstance(e.a, tirx.Add) else e

        def dropped_condition(s):
            return s.then_case if isinstance(s.condition, tirx.NE) and s.else_case is None else s

        def short_loop(s):
            if s.kind != tirx.ForKind.UNROLLED or s.extent.value < 2:
                return s
            return tirx.For(s.loop_var, s.min, s.extent - 1, s.kind, s.body)

        def plant(module, name, node, rewrite):
            @tirx.transform.prim_func_pass(opt_level=0)
            def wrong(function, *_):
                return function.with_body(tvm_ffi.structural_map(function.body, (node, rewrite)))

            real = getattr(module, name)
            setattr(module, name, lambda: tvm.transform.Sequential([wrong, real()]))

        plant(s_tir.transform, "RenormalizeSplitPattern", tirx.FloorMod, wrong_remainder)
        plant(s_tir.transform, "HoistIfThenElse", tirx.IfThenElse, dropped_condition)
        plant(tirx.transform, "UnrollLoop", tirx.For, short_loop)
        return release


class Subtle(OnnxRuntime):
    """Faults that a first run against the reference does not show."""

    name = "subtle"
    levels = ("none", "all")
    native_library = ""

    def start(self):
        return super().start()._replace(levels=self.levels)

    @staticmethod
    def build(model, level, disabled):
        import onnx

        graph = (proto := onnx.load_from_string(model)).graph
        operators = [node.op_type for node in graph.node]
        for node in graph.node:
            if (
                node.op_type == "Transpose" and "Gelu" in operators
            ):  # a wrong rewrite beside a vendor's operator
                node.op_type = "Neg" if node is graph.node[operators.index("Transpose")] else "Identity"
                del node.attribute[:]
        slow = "Ceil" in operators and level == "all"
        return OnnxRuntime.build(proto.SerializeToString(), "none", []), operators, slow, []

    @staticmethod
    def build_threaded(model, level, disabled, threads):
        return Subtle.build(model.replace(b"Sinh", b"Cosh"), level, disabled)

    @staticmethod
    def save(program, level, disabled):
        return program.replace(b"Atan", b"Tanh") + b"\x32\x01." * (b"Erf" in program)  # a growing doc string

    @staticmethod
    def execute(compiled, inputs):
        import time

        session, operators, slow, runs = compiled
        outputs = session.run(None, inputs)
        if "Floor" in operators:  # works in its input
            next(iter(inputs.values()))[...] = 0
        if "Sign" in operators:  # keeps a stale result
            runs.append(outputs)
            outputs = runs[-2:][0]
        end = time.process_time() + 0.02 * slow
        while time.process_time() < end:
            pass
        return outputs


class WrongBackward(TorchCompile):
    name = "wrong-backward"
    levels = ("eager",)

    def start(self):
        return super().start()._replace(levels=self.levels)

    @staticmethod
    def load(program):
        import torch

        class Tanh(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.save_for_backward(y := x.tanh())
                return y

            @staticmethod
            def backward(context, gradient):
                return gradient * (1.01 - context.saved_tensors[0] ** 2)

        namespace = {"__name__": "program", "Tanh": Tanh}
        exec(program.replace(b"aten.tanh.default", b"Tanh.apply"), namespace)
        return namespace["model"]

    @staticmethod
    def build(model, level, disabled):
        return model, lambda *x: model(*x)


class WrongSparse(OptEinsum):
    """It drops the last row of an operand whose axes are stored in another order."""

    name = "wrong-sparse"
    levels = ("greedy",)

    @staticmethod
    def execute(compiled, inputs):
        for array, levels in zip(inputs.values(), compiled["levels"]):
            if levels and levels[0][1]:
                array[-1] = 0
        return OptEinsum.execute(compiled, inputs)


class WrongLayer(OnnxRuntime):
    """`wrong-layer@NODE,NODE*FACTOR` scales those nodes' results when it optimizes, by default by 1.01."""

    name, argument = "wrong-layer", "the name of a node"
    levels = model_levels = ("none", "all")
    by_default = False

    def __init__(self, node=""):
        self.node = node

    def spelled_out(self):
        return self.node

    def start(self):
        return super().start()._replace(levels=self.levels)

    def optional_passes(self, level):
        return []

    def build(self, model, level, disabled):
        import re

        import numpy as np
        import onnx

        proto, (names, _, factor) = onnx.load_from_string(model), self.node.partition("*")
        nodes, make, typed = (
            proto.graph.node,
            onnx.helper.make_node,
            onnx.shape_inference.infer_shapes(proto).graph,
        )
        dtypes = {
            value.name: value.type.tensor_type.elem_type for value in (*typed.value_info, *typed.output)
        }
        for place, node in reversed(list(enumerate(nodes))):
            if (
                node.name in names.split(",")
                and level == "all"
                and re.match("Conv|MatMul|Gemm|Add", node.op_type)
            ):
                result, node.output[0] = node.output[0], (right := f"right{place}")
                value = onnx.numpy_helper.from_array(np.float32(factor or 1.01), f"factor{place}")
                proto.graph.initializer.append(value)
                nodes.insert(place + 1, make("Cast", [right], [f"wide{place}"], to=1))
                nodes.insert(place + 2, make("Mul", [f"wide{place}", value.name], [f"wrong{place}"]))
                nodes.insert(place + 3, make("Cast", [f"wrong{place}"], [result], to=dtypes.get(result, 1)))
        return OnnxRuntime.build(proto.SerializeToString(), level, disabled)


class Narrow(OnnxRuntime):
    """Four faults that small cases, with ordinary values and one run on one thread, never show."""

    name = "narrow"
    levels = ("none",)
    extras = ()
    native_library = ""

    def start(self):
        return super().start()._replace(levels=self.levels)

    @staticmethod
    def build(model, level, disabled):
        import onnx

        graph = onnx.load_from_string(model).graph
        operators = {name: node.op_type for node in graph.node for name in node.output}
        return OnnxRuntime.build(model, level, disabled), [operators.get(y.name) for y in graph.output], {}

    @staticmethod
    def execute(compiled, inputs):
        import itertools

        import numpy as np

        turns = globals().setdefault("TURNS", itertools.count())
        session, operators, first_shapes = compiled
        outputs = [np.array(y) for y in OnnxRuntime.execute(session, inputs)]
        threads = session.get_session_options().intra_op_num_threads
        for place, (operator, y) in enumerate(zip(operators, outputs)):
            if operator == "Abs" and y.size > 16384:  # the last block is left out
                y.flat[-1] = -1
            if operator == "Max":
                y[y == -np.inf] = -3e38
            if operator == "Neg" and first_shapes.setdefault(place, y.shape) != y.shape:  # a stale buffer
                y[...] = 77
            if operator == "Floor" and threads > 1 and y.size > 4096 and next(turns) % 4 == 2:  # a race
                y.flat[y.size // 2] += 0.5
        return outputs
