"""Another user of the first visible GPU: it takes 3 GiB and keeps writing to them. It needs only the driver."""

import ctypes

BYTES = ctypes.c_size_t(3 * 2**30)
cuda = ctypes.CDLL("libcuda.so.1")


def call(name, *args):
    if status := getattr(cuda, name)(*args):
        raise SystemExit(f"{name} failed with CUDA error {status}")


device, context, memory = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_uint64()
call("cuInit", 0)
call("cuDeviceGet", ctypes.byref(device), 0)
call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
call("cuCtxSetCurrent", context)
call("cuMemAlloc_v2", ctypes.byref(memory), BYTES)
print("holding", flush=True)
while True:
    call("cuMemsetD8_v2", memory, ctypes.c_ubyte(1), BYTES)
    call("cuCtxSynchronize")
