"""A SYCL program that knows nothing of `ze exec`, for `cargo xtask exec-python`.

    program.py build MODULE     builds a SPIR-V module
    program.py launch MODULE    also launches its kernel `saxpy`, and checks the result
"""

import ctypes
import faulthandler
import pathlib
import struct
import sys

import dpctl
import dpctl.memory
import dpctl.program

# Many programs have this handler, which ends the process by the signal's default action.
faulthandler.enable()

step, path = sys.argv[1:]
queue = dpctl.SyclQueue()
module = dpctl.program.create_program_from_spirv(queue, pathlib.Path(path).read_bytes())
if step == "launch":
    x = dpctl.memory.MemoryUSMShared(4, queue=queue)
    struct.pack_into("f", x, 0, 5)
    queue.submit(module.get_sycl_kernel("saxpy"), [ctypes.c_float(2), x, x, ctypes.c_uint(1)], [1])
    assert struct.unpack("f", x) == (15,)
