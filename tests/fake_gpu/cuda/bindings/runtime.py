"""A strict stand-in for `cuda.bindings.runtime`. Device addresses cannot be read from the host."""

import ctypes
import enum
import itertools
import os

cudaError_t = enum.IntEnum("cudaError_t", {"cudaSuccess": 0, "cudaErrorIllegalAddress": 700})
cudaMemcpyKind = enum.IntEnum("cudaMemcpyKind", {"cudaMemcpyDefault": 4})
_OK = cudaError_t.cudaSuccess
_BASE = 1 << 60
_addresses = itertools.count(_BASE, 1 << 32)
_blocks = {}  # by address: the bytes, and whether they are on the host
_queued = []  # work that waits for a synchronization


def _view(address, size, on_host=None):
    offset = address % (1 << 32)
    assert address - offset in _blocks, "not allocated, or freed"
    block, is_on_host = _blocks[address - offset]
    assert offset + size <= len(block), "out of bounds"
    assert on_host in (None, is_on_host), "on the wrong side"
    return memoryview(block)[offset : offset + size]


def _allocate(size, on_host):
    assert type(size) is int
    address = next(_addresses) if size else 0
    if address:
        _blocks[address] = bytearray(b"\xab" * size), on_host
    return _OK, address


def _free(address, on_host):
    assert not address or _blocks.pop(address)[1] == on_host
    return (_OK,)


def cudaMalloc(size):
    return _allocate(size, False)


def cudaMallocHost(size):
    return _allocate(size, True)


def cudaFree(devPtr):
    return _free(devPtr, False)


def cudaFreeHost(ptr):
    return _free(ptr, True)


def cudaMemcpy(dst, src, count, kind):
    assert {type(dst), type(src), type(count)} == {int} and isinstance(kind, cudaMemcpyKind)
    assert (dst >= _BASE) != (src >= _BASE) and not _queued
    if dst >= _BASE:
        _view(dst, count)[:] = ctypes.string_at(src, count)
    else:
        ctypes.memmove(dst, bytes(_view(src, count)), count)
    return (_OK,)


def cudaDeviceSynchronize():
    while _queued:
        view, data = _queued.pop()
        view[:] = data
    return (cudaError_t(int(os.environ.get("FAKE_CUDA_FAULT", 0))),)
