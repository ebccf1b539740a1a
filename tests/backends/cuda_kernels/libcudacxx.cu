#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda/std/array>
#include <cuda/std/cmath>
#include <cuda/std/complex>
#include <cuda_pipeline.h>
#include <math.h>
#include <stdint.h>

#include <algorithm>
#include <array>
#include <complex>
#include <functional>
#include <limits>
#include <tuple>
#include <type_traits>
#include <utility>

__global__ void k(float* y, const float* x, int* count) {
  static_assert(std::is_same<uint64_t, cuda::std::uint64_t>::value);
  __shared__ float staged[32];
  auto pipeline = cuda::make_pipeline();
  pipeline.producer_acquire();
  cuda::memcpy_async(&staged[threadIdx.x], &x[threadIdx.x], sizeof(float), pipeline);
  pipeline.producer_commit();
  pipeline.consumer_wait();
  std::array<float, 2> parts{staged[threadIdx.x], std::numeric_limits<float>::lowest()};
  std::swap(parts[0], parts[1]);
  auto [real, imaginary] = std::make_tuple(std::move(parts[0]), std::max(parts[1], 0.f));
  y[threadIdx.x] = cuda::std::abs(cuda::std::complex<float>(real, imaginary)) + std::sqrt(real);
  y[32] = std::plus<float>()(std::norm(std::complex<float>(real)), cuda::std::sqrt(real));
  cuda::atomic_ref<int, cuda::thread_scope_device>(*count).fetch_add(1);
}
