// A kernel that was written for NVRTC, and defines what it lacks there.
typedef unsigned long uint64_t;
constexpr float M_PI = 3.14159f;

__global__ void k(float* y, uint64_t n) { y[n] = M_PI; }
