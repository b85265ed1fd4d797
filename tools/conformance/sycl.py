"""Compares operations of dpnp, which is NumPy's API on SYCL, with NumPy itself.

`cargo xtask conformance sycl` runs this on the CPU device. An argument selects the operations whose
name contains it. Operations that dpnp hands to oneMKL, such as matrix products, are left out.
"""

import sys
import time

import dpctl
import dpnp
import numpy

RANDOM = numpy.random.default_rng(1)
INPUTS = {
    "x": RANDOM.uniform(-2, 2, 1000).astype("f4"),
    "y": RANDOM.uniform(0.5, 3, 1000).astype("f4"),
    "d": RANDOM.uniform(-2, 2, 1000),
    "i": RANDOM.integers(-500, 500, 1000, dtype="i4"),
    "at": RANDOM.permutation(1000),
    "m": RANDOM.uniform(-2, 2, (24, 40)).astype("f4"),
}


def chain(np, x, y, **_):
    """Many dependent launches with no wait between them, so that SYCL reuses its events."""
    for _ in range(100):
        x = x * 0.5 + y
    return x


def assign(np, x, at, **_):
    x = x.copy()
    x[at[:100]] = 7
    x[::3] += 1
    return x


def across_queues(np, x, y, **_):
    """Launches on two queues, which only events put in order."""
    if np is numpy:
        return (x + y) * y
    total = x + y
    other = dpctl.SyclQueue(total.sycl_context, total.sycl_device, property="in_order")
    return dpnp.asarray(total, sycl_queue=other) * dpnp.asarray(y, sycl_queue=other)


# Each takes `numpy` or `dpnp`, and the inputs as that library's arrays.
OPERATIONS = {
    "round trip": lambda np, x, **_: x,
    "full": lambda np, **_: np.full(777, 2.5, dtype="f4"),
    "arange": lambda np, **_: np.arange(3, 2000, 7, dtype="i8"),
    "linspace": lambda np, **_: np.linspace(0, 1, 333, dtype="f4"),
    "eye": lambda np, **_: np.eye(17, dtype="f4"),
    "add": lambda np, x, y, **_: x + y,
    "multiply doubles": lambda np, d, **_: d * d,
    "divide": lambda np, x, y, **_: x / y,
    "floor divide": lambda np, i, **_: i // 7,
    "bitwise": lambda np, i, **_: (i << 3) ^ i,
    "sqrt": lambda np, y, **_: np.sqrt(y[::2]),
    "exp": lambda np, x, **_: np.exp(x[::2]),
    "sin": lambda np, d, **_: np.sin(d[::2]),
    "complex": lambda np, x, y, **_: (x + 1j * y) * (y - 1j * x),
    "half": lambda np, x, **_: x.astype("f2") * 2,
    "where": lambda np, x, y, **_: np.where(x > 0, x, y),
    "clip": lambda np, x, **_: np.clip(x, -1, 1),
    "broadcast": lambda np, m, x, **_: m + x[:40],
    "transpose": lambda np, m, **_: m.T.copy(order="C"),
    "concatenate": lambda np, x, y, **_: np.concatenate([x, y[::-1]]),
    "sum": lambda np, y, **_: y.sum(),
    "sum of integers": lambda np, i, **_: i.sum(),
    "sum along an axis": lambda np, m, **_: m.sum(axis=0),
    "mean and deviation": lambda np, d, **_: d.mean() + d.std(),
    "max": lambda np, x, **_: x.max(),
    "argmin": lambda np, x, **_: x.argmin(),
    "any": lambda np, m, **_: (m > 1.9).any(axis=1),
    "cumsum": lambda np, i, **_: np.cumsum(i),
    "sort": lambda np, x, **_: np.sort(x),
    "argsort": lambda np, x, **_: np.argsort(x),
    "searchsorted": lambda np, x, y, **_: np.searchsorted(np.sort(x), y),
    "unique": lambda np, i, **_: np.unique(i),
    "take": lambda np, x, at, **_: x[at],
    "mask": lambda np, x, **_: x[x > 0],
    "histogram": lambda np, x, **_: np.histogram(x, bins=10)[0],
    "assign": assign,
    "chain": chain,
    "across queues": across_queues,
}


def compare(operation, device_inputs):
    expected = numpy.asarray(operation(numpy, **INPUTS))
    found = dpnp.asnumpy(operation(dpnp, **device_inputs))
    if expected.dtype.kind in "fc":
        # The order of a sum, and the rounding of a math function, may differ.
        tolerance = 1e-12 if expected.dtype == "f8" else 1e-5
        numpy.testing.assert_allclose(found, expected, tolerance, tolerance, strict=True)
    else:
        numpy.testing.assert_array_equal(found, expected, strict=True)


def main():
    device = dpctl.SyclDevice()
    if not device.name.startswith("ze-cpu"):
        sys.exit(f"SYCL chose {device.name}, which is not the CPU device")
    print(f"dpnp {dpnp.__version__} on {device.name}, through {device.sycl_platform.name}")
    device_inputs = {name: dpnp.asarray(array) for name, array in INPUTS.items()}
    names = [name for name in OPERATIONS if all(word in name for word in sys.argv[1:])]
    failed = 0
    for name in names:
        start = time.monotonic()
        try:
            compare(OPERATIONS[name], device_inputs)
            print(f"ok      {name} ({time.monotonic() - start:.1f} s)", flush=True)
        except Exception as error:
            failed += 1
            kind = "WRONG" if isinstance(error, AssertionError) else "FAILED"
            print(f"{kind:7} {name}: {error}", flush=True)
    print(f"{len(names) - failed} of {len(names)} operations agree with NumPy")
    sys.exit(1 if failed or not names else 0)


main()
