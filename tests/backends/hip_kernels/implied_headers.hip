// hipcc has these without an #include.
__global__ void k(float* x) { x[uint8_t(x[0])] = std::sqrt(std::max(x[1], INFINITY)); }
