"""Backends that cannot run, as a plug-in."""

from graphfuzz_backends.onnxruntime import OnnxRuntime


class Broken(OnnxRuntime):
    name = "broken"

    def start(self):
        raise ImportError("libmissing.so cannot be opened")


class Absent(OnnxRuntime):
    name = "absent"
    module = "no_such_compiler"
    install_hint = "buy one"
