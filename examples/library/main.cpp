// Launches transpose.cl at ragged sizes, as the exported header says, and checks every element.
// Usage: transpose PATH/transpose.cl

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <cstdio>
#include <fstream>
#include <iterator>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "defaults.h"

static_assert(std::string_view(TILETUNE_SHA256_transpose) == KERNEL_SHA256,
              "transpose.cl has changed since defaults.h was exported");

namespace {

void check(cl_int status) {
  if (status != CL_SUCCESS) throw std::runtime_error("OpenCL error " + std::to_string(status));
}

// A CUDA library would instantiate its kernel's template in this way.
template <int kTile, int kPad>
constexpr size_t tile_bytes() {
  return sizeof(float) * kTile * (kTile + kPad);
}

size_t tile_bytes(const tiletune_config *config) {
  switch (config->id) {
#define CASE(id, PAD, TILE) \
  case id:                  \
    return tile_bytes<TILE, PAD>();
    TILETUNE_CONFIGS_transpose(CASE)
#undef CASE
  }
  throw std::logic_error("The config is not listed.");
}

class Library {
 public:
  explicit Library(std::string source) : source_(std::move(source)) {
    cl_platform_id platform;
    cl_int status;
    check(clGetPlatformIDs(1, &platform, nullptr));
    check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device_, nullptr));
    check(clGetDeviceInfo(device_, CL_DEVICE_NAME, sizeof name_, name_, nullptr));
    context_ = clCreateContext(nullptr, 1, &device_, nullptr, nullptr, &status);
    check(status);
    queue_ = clCreateCommandQueue(context_, device_, 0, &status);
    check(status);
  }

  std::vector<float> transpose(std::vector<float> x, int64_t width, int64_t height) {
    const int64_t shape[] = {width, height};
    tiletune_match match;
    const tiletune_config *config =
        tiletune_select_or_default("transpose", shape, 2, name_, nullptr, &match);
    if (!config) throw std::runtime_error("No config serves this size.");
    std::printf("%dx%d: %s, a tile of %zu bytes, %s, %s\n", int(width), int(height), config->text,
                tile_bytes(config), match == TILETUNE_MATCH_DEFAULT ? "the default" : "tuned",
                tiletune_is_checked(config, shape) ? "checked at this size" : "at a new size");

    std::vector<float> y(x.size(), -1.0f);
    const std::map<std::string, cl_mem> buffers = {{"x", upload(x)}, {"y", upload(y)}};
    tiletune_launch launch;
    if (!tiletune_get_launch(config, shape, 0, &launch)) throw std::runtime_error("No launch.");
    for (int i = 0; tiletune_get_launch(config, shape, i, &launch); ++i) {
      cl_int status;
      cl_kernel kernel = clCreateKernel(build(config, shape), launch.kernel, &status);
      check(status);
      for (int n = 0; n < launch.argument_count; ++n) {
        tiletune_argument argument;
        tiletune_get_argument(config, shape, i, n, &argument);
        check(argument.has_value
                  ? clSetKernelArg(kernel, n, argument.size, &argument.value)
                  : clSetKernelArg(kernel, n, sizeof(cl_mem), &buffers.at(argument.name)));
      }
      size_t threads[3], workgroup[3];
      for (int axis = 0; axis < 3; ++axis) {
        workgroup[axis] = launch.workgroup[axis];
        threads[axis] = launch.grid[axis] * workgroup[axis];
      }
      check(clEnqueueNDRangeKernel(queue_, kernel, 3, nullptr, threads, workgroup, 0, nullptr,
                                   nullptr));
      clReleaseKernel(kernel);
    }
    check(clEnqueueReadBuffer(queue_, buffers.at("y"), CL_TRUE, 0, y.size() * sizeof(float),
                              y.data(), 0, nullptr, nullptr));
    for (const auto &each : buffers) clReleaseMemObject(each.second);
    return y;
  }

 private:
  cl_mem upload(std::vector<float> &data) {
    cl_int status;
    cl_mem buffer = clCreateBuffer(context_, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR,
                                   data.size() * sizeof(float), data.data(), &status);
    check(status);
    return buffer;
  }

  // Defines may depend on the size, so programs are kept by their preamble and flags.
  cl_program build(const tiletune_config *config, const int64_t *shape) {
    std::string preamble(tiletune_preamble(config, shape, nullptr, 0), '\0'), flags;
    tiletune_preamble(config, shape, preamble.data(), preamble.size() + 1);
    for (const char *const *flag = config->flags; *flag; ++flag) (flags += *flag) += ' ';
    cl_program &program = programs_[preamble + flags];
    if (!program) {
      const char *texts[] = {preamble.c_str(), source_.c_str()};
      cl_int status;
      program = clCreateProgramWithSource(context_, 2, texts, nullptr, &status);
      check(status);
      check(clBuildProgram(program, 1, &device_, flags.c_str(), nullptr, nullptr));
    }
    return program;
  }

  std::string source_;
  char name_[256];
  cl_device_id device_;
  cl_context context_;
  cl_command_queue queue_;
  std::map<std::string, cl_program> programs_;
};

}  // namespace

int main(int count, char **words) try {
  std::ifstream file(count == 2 ? words[1] : "");
  if (!file) throw std::runtime_error("Usage: transpose PATH/transpose.cl");
  Library library({std::istreambuf_iterator<char>(file), {}});
  const int sizes[][2] = {{64, 64}, {65, 63}, {101, 37}, {7, 250}, {259, 3}};
  for (const auto &[width, height] : sizes) {
    std::vector<float> x(width * height);
    for (size_t i = 0; i < x.size(); ++i) x[i] = float(i);
    const std::vector<float> y = library.transpose(x, width, height);
    for (int i = 0; i < width * height; ++i) {
      if (y[i % width * height + i / width] != 0.5f * x[i]) throw std::runtime_error("Wrong result.");
    }
  }
  std::puts("All sizes are right.");
  return std::fflush(stdout);
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
