"""Checks the stand-in through real PyCUDA: `./run python selftest.py`.

Without `run`, on a real GPU, it runs the ordinary checks and skips the planted bugs.
"""

import ctypes
import os
import signal
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pycuda.autoprimaryctx  # noqa: F401 (it makes a context current)
import pycuda.driver as cuda
from numpy.testing import assert_allclose, assert_array_equal
from pycuda import gpuarray
from pycuda.compiler import SourceModule
from pycuda.gpuarray import to_gpu
from pycuda.tools import DeviceMemoryPool

SOURCE = r"""
#include <cuda_fp16.h>
#define ID (blockIdx.x * blockDim.x + threadIdx.x)
template <int BARRIERS>
__device__ void tiled(const float* a, const float* b, float* c, int m, int n, int k) {
  __shared__ float as[16][16], bs[16][16];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, col = blockIdx.x * 16 + x;
  float sum = 0;
  for (int t = 0; t < k; t += 16) {
    as[y][x] = row < m && t + x < k ? a[row * k + t + x] : 0;
    bs[y][x] = col < n && t + y < k ? b[(t + y) * n + col] : 0;
    if (BARRIERS & 1) __syncthreads();
    for (int i = 0; i < 16; i++) sum += as[y][i] * bs[i][x];
    if (BARRIERS & 2) __syncthreads();
  }
  if (row < m && col < n) c[row * n + col] = sum;
}
extern "C" {
#define MATMUL(name, barriers) \
  __global__ void name(const float* a, const float* b, float* c, int m, int n, int k) \
  { tiled<barriers>(a, b, c, m, n, k); }
MATMUL(matmul, 3) MATMUL(matmul_no_first_barrier, 2) MATMUL(matmul_no_second_barrier, 1)
__global__ void __launch_bounds__(256)
axpy(const float4* __restrict__ x, half2* y, float a, long long quads) {
  for (long long i = ID; i < quads; i += gridDim.x * blockDim.x) {
    float4 v = __ldg(x + i);
    float2 p = __half22float2(y[2 * i]), q = __half22float2(y[2 * i + 1]);
    y[2 * i] = __floats2half2_rn(__fmaf_rn(a, v.x, p.x), __fmaf_rn(a, v.y, p.y));
    y[2 * i + 1] = __floats2half2_rn(__fmaf_rn(a, v.z, q.x), __fmaf_rn(a, v.w, q.y));
  }
}
__global__ void total(const float* x, float* out, int n) {
  extern __shared__ float partial[];
  float sum = 0;
  for (int i = ID; i < n; i += gridDim.x * blockDim.x) sum += x[i];
  for (int d = 16; d; d /= 2) sum += __shfl_down_sync(~0u, sum, d);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  sum = threadIdx.x < blockDim.x / 32 ? partial[threadIdx.x] : 0;
  for (int d = 16; d; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
  if (threadIdx.x == 0) atomicAdd(out, sum);
}
__global__ void scatter(const int* index, const float* x, float* out, int n)
{ if (ID < n) atomicAdd(out + index[ID], x[ID]); }
__global__ void twice(const float* x, float* y, int n) { if (ID < n) y[ID] = 2 * x[ID]; }
__global__ void poke(float* p, int i) { p[i] = 1; }
__global__ void indirect(float** table) { table[ID][0] = ID; }
__global__ void shared_poke(float* p, int i)
{ __shared__ float s[32]; s[i] = 1; __syncthreads(); *p = s[0]; }
__global__ void split_barrier(float* p) {
  if (threadIdx.x < 32) { *p = 1; __syncthreads(); }
  else { __syncthreads(); p[1] = 2; }
}
__global__ void split_shuffle(float* p)
{ if (threadIdx.x < 16) *p = __shfl_xor_sync(~0u, *p, 1); __syncthreads(); }
}
"""
module = SourceModule(SOURCE, no_extern_c=True)
random = np.random.default_rng(0)
i32 = np.int32


def normal(*shape):
    return random.standard_normal(shape, dtype=np.float32)


def launch(name, *args, grid=(1,), block=(1, 1, 1), **options):
    module.get_function(name)(*args, grid=grid, block=block, **options)


def matmul(name, a, b):
    (m, k), n = a.shape, b.shape[1]
    c = gpuarray.empty((m, n), np.float32)
    launch(
        name,
        to_gpu(a),
        to_gpu(b),
        c,
        i32(m),
        i32(n),
        i32(k),
        grid=(-(-n // 16), -(-m // 16)),
        block=(16, 16, 1),
    )
    return c.get()


class Ordinary(unittest.TestCase):
    def test_elementwise_fp16_float4(self):
        x, y = normal(40000), normal(40000).astype(np.float16)
        dx, dy = to_gpu(x), to_gpu(y)
        module.get_function("axpy").prepare("PPfq").prepared_call(
            (7,), (256, 1, 1), dx.ptr, dy.ptr, 0.5, 10000
        )
        assert_array_equal(dy.get(), (np.float32(0.5) * x + y).astype(np.float16))

    def test_tiled_matmul(self):
        a, b = normal(50, 70), normal(70, 33)
        assert_allclose(matmul("matmul", a, b), a @ b, atol=1e-4)

    def test_shuffle_reduction(self):
        x, out = normal(100003), gpuarray.zeros(1, np.float32)
        launch("total", to_gpu(x), out, i32(x.size), grid=(9,), block=(256, 1, 1), shared=32)
        assert_allclose(out.get()[0], x.sum(dtype=np.float64), atol=1e-2)

    def test_atomic_scatter(self):
        x, index, out = (
            normal(5000),
            random.integers(0, 37, 5000, i32),
            gpuarray.zeros(37, np.float32),
        )
        launch("scatter", cuda.In(index), cuda.In(x), out, i32(5000), grid=(40,), block=(128, 1, 1))
        assert_allclose(out.get(), np.bincount(index, x), atol=1e-3)

    def test_pointer_table(self):
        arrays = [gpuarray.empty(1, np.float32) for _ in range(3)]
        launch("indirect", to_gpu(np.array([a.ptr for a in arrays], np.uintp)), block=(3, 1, 1))
        self.assertEqual([a.get()[0] for a in arrays], [0, 1, 2])

    def test_streams_events_pinned_pool(self):
        pool, stream, host = (
            DeviceMemoryPool(),
            cuda.Stream(),
            cuda.pagelocked_empty(1000, np.float32),
        )
        x, y = pool.allocate(4000), pool.allocate(4000)
        host[:] = 3
        start = cuda.Event().record(stream)
        cuda.memcpy_htod_async(x, host, stream)
        module.get_function("twice").prepare("PPi").prepared_async_call(
            (4,), (256, 1, 1), stream, x, y, 1000
        )
        cuda.memset_d32_async(y, 0, 1, stream)
        cuda.memcpy_dtoh_async(host, y, stream)
        self.assertGreater(cuda.Event().record(stream).synchronize().time_since(start), 0)
        assert_array_equal(host, [0] + [6] * 999)
        with self.assertRaises(cuda.MemoryError):
            pool.allocate(2 * cuda.mem_get_info()[1])

    def test_gpuarray_arithmetic(self):
        x = normal(3000)
        assert_array_equal((to_gpu(x) * 2 + 1).get(), x * 2 + 1)

    def test_compile_error(self):
        with self.assertRaisesRegex(cuda.CompileError, "too much shared data"):
            SourceModule(
                "__global__ void k(int* p) { __shared__ int s[20000]; s[*p] = 1; *p = s[p[1]]; }"
            )


@unittest.skipUnless(os.environ.get("HOSTCUDA"), "planted bugs are for the stand-in only")
class Planted(unittest.TestCase):
    def setUp(self):
        self.x = gpuarray.zeros(100, np.float32)

    def refused(self, text, *args, **options):
        with self.assertRaisesRegex(cuda.Error, text):
            launch(*args, **options)

    def test_out_of_bounds(self):
        for index, text in (
            (100, "out-of-bounds"),
            (-1, "out-of-bounds"),
            (128, "illegal"),
            (-5000, "illegal"),
        ):
            self.refused(text, "poke", self.x, i32(index))
        self.refused("illegal", "shared_poke", self.x, i32(32))
        self.refused(
            "dynamic shared", "total", self.x, self.x, i32(1), block=(256, 1, 1), shared=16
        )
        with self.assertRaisesRegex(cuda.Error, "not inside"):
            cuda.memcpy_htod(self.x.gpudata, normal(101))

    def test_arguments(self):
        self.refused("takes 12 bytes", "poke", self.x, np.int64(0))
        self.refused("takes 12 bytes", "poke", self.x)
        self.refused("not live", "poke", np.uintp(normal(4).ctypes.data), i32(0))
        self.refused("not live", "poke", np.uintp(int(cuda.mem_alloc(4))), i32(0))
        self.refused("misaligned", "axpy", self.x[1:], self.x, np.float32(1), np.int64(1))

    def test_launch_limits(self):
        for options in (
            {"grid": (0,)},
            {"grid": (1, 65536)},
            {"block": (64, 32, 1)},
            {"shared": 49153},
        ):
            self.refused("invalid argument", "poke", self.x, i32(0), **options)
        self.refused(
            "allow 256", "axpy", self.x, self.x, np.float32(1), np.int64(1), block=(512, 1, 1)
        )

    def test_barriers(self):
        a, b = normal(32, 48), normal(48, 32)
        for name in "matmul_no_first_barrier", "matmul_no_second_barrier":
            self.assertFalse(np.allclose(matmul(name, a, b), a @ b, atol=0.1))
        self.refused("different __syncthreads", "split_barrier", self.x, block=(64, 1, 1))
        self.refused("deadlock", "split_shuffle", self.x, block=(32, 1, 1))

    def test_fresh_memory_is_poisoned(self):
        self.assertTrue(np.isnan(gpuarray.empty(9, np.float32).get()).all())

    def test_pinned_result_needs_a_wait(self):
        stream, host = cuda.Stream(), cuda.pagelocked_empty(100, np.float32)
        cuda.memcpy_dtoh_async(host, self.x.gpudata, stream)
        self.assertTrue(np.isnan(host).all())
        stream.synchronize()
        assert_array_equal(host, 0)

    def test_contexts(self):
        with ThreadPoolExecutor(1) as thread:
            thread.submit(self.refused, "invalid device context", "poke", self.x, i32(0)).result()
        other = cuda.Device(0).make_context()
        try:
            self.refused("another context", "poke", self.x, i32(0))
        finally:
            other.detach()

    def test_fork_and_host_reads(self):
        def status(action):
            if not (child := os.fork()):
                try:
                    action()
                finally:
                    os._exit(0)
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

        def use_driver():
            with self.assertRaisesRegex(cuda.Error, "forked"):
                self.x.get()
            os._exit(7)

        self.assertEqual(status(use_driver), 7)
        self.assertEqual(status(lambda: ctypes.string_at(self.x.ptr, 4)), -signal.SIGSEGV)


def speeds():
    def report(label, count, *args, **options):
        launch(*args, **options)
        cuda.Context.synchronize()
        start = time.perf_counter()
        for _ in range(3):
            launch(*args, **options)
        cuda.Context.synchronize()
        print(f"{label}: {3 * count / (time.perf_counter() - start):.3g} per second")

    n, block = 1 << 22, (256, 1, 1)
    x, y = to_gpu(normal(n)), gpuarray.zeros(n, np.float32)
    report("fp32 elements", n, "twice", x, y, i32(n), grid=(n // 256,), block=block)
    report(
        "fp16 elements", n, "axpy", x, y, np.float32(1), np.int64(n // 4), grid=(1024,), block=block
    )
    report("reduced elements", n, "total", x, y, i32(n), grid=(264,), block=block, shared=32)
    report(
        "matmul multiply-adds",
        256**3,
        "matmul",
        x,
        x,
        y,
        *[i32(256)] * 3,
        grid=(16, 16),
        block=(16, 16, 1),
    )
    report("tiny launches", 1, "poke", gpuarray.empty(1, np.float32), i32(0))


if __name__ == "__main__":
    if not unittest.main(exit=False).result.wasSuccessful():
        raise SystemExit(1)
    speeds()
