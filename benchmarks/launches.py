"""python -m benchmarks.launches: the time that the calling thread spends on a launch."""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np

import mlir_spirv_ext
from mlir_spirv_runtime import Device

_VECTOR = "tensor<?xi32>"
# Each trip of the loop is two dispatches: a sum, and a map that uses it and the seed.
SOURCE = f"""
func.func @short(%x: {_VECTOR}, %seed: i32) -> {_VECTOR} {{
  %y = linalg.map ins(%x : {_VECTOR}) outs(%x : {_VECTOR}) (%a: i32, %unused: i32) {{
    %b = arith.xori %a, %seed : i32
    linalg.yield %b : i32
  }}
  return %y : {_VECTOR}
}}
func.func @long(%x: {_VECTOR}, %seed: i32) -> {_VECTOR} {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %trips = arith.constant 500 : index
  %zero = arith.constant dense<0> : tensor<i32>
  %y = scf.for %trip = %c0 to %trips step %c1 iter_args(%v = %x) -> {_VECTOR} {{
    %sum = linalg.reduce {{arith.addi}} ins(%v : {_VECTOR}) outs(%zero : tensor<i32>) dimensions = [0]
    %s = tensor.extract %sum[] : tensor<i32>
    %key = arith.addi %s, %seed : i32
    %w = func.call @short(%v, %key) : ({_VECTOR}, i32) -> {_VECTOR}
    scf.yield %w : {_VECTOR}
  }}
  return %y : {_VECTOR}
}}"""
_ROUNDS = 20


def _microseconds(device: Device, step: Callable[[int], object], steps: int) -> float:
    """The median of several rounds, each of which starts on an idle device."""
    samples = []
    for first in range(0, _ROUNDS * steps, steps):
        device.synchronize()
        start = time.thread_time()
        for number in range(first, first + steps):
            step(number)
        samples.append((time.thread_time() - start) / steps * 1e6)
    return statistics.median(samples)


def _column(device: Device, kernel_name: str, steps: int) -> dict[str, float]:
    kernel = device.load(mlir_spirv_ext.compile(SOURCE, target=device.target))[kernel_name]
    alike = [device.to_device(np.arange(64, dtype=np.int32)) for _ in range(7)]
    growing = [device.empty(300 + number, np.int32) for number in range(_ROUNDS * steps)]
    cases: dict[str, Callable[[int], object]] = {
        "repeated": lambda _: kernel.submit(alike[0], 1),
        "new arrays": lambda number: kernel.submit(alike[number % 7], 1),
        "a new seed": lambda number: kernel.submit(alike[0], number),
        "a new size": lambda number: kernel.submit(growing[number], 1),
        "repeated, by a call that waits": lambda _: kernel(alike[0], 1),
    }
    return {name: _microseconds(device, step, steps) for name, step in cases.items()}


def report(device: Device) -> None:
    short, long = _column(device, "short", 128), _column(device, "long", 1)
    print(f"{device.name}\n\n| `submit`, in µs | 1 dispatch | 1,000 dispatches |\n|---|---|---|")
    for name in short:
        print(f"| {name} | {short[name]:,.0f} | {long[name]:,.0f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--api", choices=["vulkan", "opencl"], default="vulkan")
    with Device.open(parser.parse_args().api) as opened:
        report(opened)
