// nvcc knows these names with no include.
__global__ void k(float* y, const int32_t* x) {
  uint i = threadIdx.x;
  y[i] = x[i] == INT_MAX ? -INFINITY : std::sqrt(float(M_PI) * x[i]);
  y[i] += pow(2, y[i]) + pow(i, 2) + SIZE_MAX;
}
