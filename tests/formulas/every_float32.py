"""Checks `exp` and `sigmoid` on all 2^32 float32 inputs. It takes minutes, so it is not among the tests.

Run `python -m tests.formulas.every_float32`. With a GPU present, it also compares that with the CPU.
"""

import decimal
import hashlib
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import triton.language as tl

from samebits import get_num_threads
from samebits.formulas import exp
from samebits.runtime.cpu import formulas as cpu_formulas, simd
from samebits.runtime.cpu.jit import kernel
from samebits.runtime.cuda import formulas as gpu_formulas
from samebits.runtime.cuda.launch import Kernel, blocks
from samebits.runtime.cuda.outputs import write_number

CHUNK = 2**22

_cpu_exp, _cpu_sigmoid = map(cpu_formulas.compiled, (exp.exp, exp.sigmoid))
_gpu_exp, _gpu_sigmoid = map(gpu_formulas.compiled, (exp.exp, exp.sigmoid))


@kernel
def _fill_on_cpu(values, results):
    for start in range(0, values.shape[1], simd.WIDTH):
        lanes = simd.load(values, 0, start)
        simd.store(results, 0, start, simd.one_nan(_cpu_exp(lanes)))
        simd.store(results, 1, start, simd.one_nan(_cpu_sigmoid(lanes)))


@Kernel
def _fill_on_gpu(values, results, count, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    lanes = tl.load(values + places, places < count, 0.0)
    write_number(results + places, _gpu_exp(lanes), places < count)
    write_number(results + count + places, _gpu_sigmoid(lanes), places < count)


def on_cpu(values):
    """Two rows: exp and sigmoid."""
    padded = np.pad(values, (0, -len(values) % simd.WIDTH))[None]
    results = np.empty((2, padded.size), values.dtype)
    _fill_on_cpu(padded, results)
    return results[:, : len(values)]


def on_gpu(values, block=1024):
    results = values.new_empty((2, len(values)))
    _fill_on_gpu.launch((blocks(len(values), block), 1), 4, (values, results), (len(values),), (block,))
    return results.cpu().numpy()


@np.errstate(all="ignore")
def correctly_rounded_exp(values):
    """Also how many took 60 digits: those that the platform's float64 exp leaves within 2^-46 of a tie."""
    estimate = np.exp(values.astype(np.float64))
    low, high = (estimate * (1 - 2**-46)).astype("f4"), (estimate * (1 + 2**-46)).astype("f4")
    doubtful = np.flatnonzero(low < high)
    for place in doubtful:
        tie = (float(low[place]) + min(float(high[place]), 2.0**128)) / 2
        if decimal.Context(60).exp(decimal.Decimal(float(values[place]))) > decimal.Decimal(tie):
            low[place] = high[place]
    return np.where(np.isnan(values), np.float32("nan"), low), len(doubtful)


def check_chunk(start):
    values = np.arange(start, start + CHUNK, dtype=np.uint32).view("f4")
    results = on_cpu(values)
    expected, doubtful = correctly_rounded_exp(values)
    counts = {"exp needed 60 digits": doubtful}
    counts["WRONG: exp not correctly rounded"] = np.count_nonzero(
        results[0].view("u4") != expected.view("u4")
    )
    if torch.cuda.is_available():
        differences = on_gpu(torch.from_numpy(values).cuda()).view("u4") != results.view("u4")
        counts["WRONG: exp differs on the GPU"], counts["WRONG: sigmoid differs on the GPU"] = (
            differences.sum(1)
        )
    return {"inputs": CHUNK, **counts}, hashlib.sha256(results.tobytes()).digest()


def main():
    totals, digest = Counter(), hashlib.sha256()
    with ThreadPoolExecutor(get_num_threads()) as pool:
        for counts, chunk_digest in pool.map(check_chunk, range(0, 2**32, CHUNK)):
            totals.update(counts)
            digest.update(chunk_digest)
    print(f"GPU: {torch.cuda.get_device_name() if torch.cuda.is_available() else 'none, so not checked'}")
    for name, total in totals.items():
        print(f"{name.removeprefix('WRONG: ')}: {total:,}")
    print(f"digest of the CPU's results: {digest.hexdigest()[:16]}")
    sys.exit(any(total for name, total in totals.items() if name.startswith("WRONG")))


if __name__ == "__main__":
    main()
