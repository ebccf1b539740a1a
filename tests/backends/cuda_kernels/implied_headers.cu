// nvcc knows these names with no include.
__global__ void k(float* y, const int32_t* x) {
  uint i = threadIdx.x;
  y[i] = x[i] == INT_MAX ? -INFINITY : std::sqrt(float(M_PI) * x[i]);
}
