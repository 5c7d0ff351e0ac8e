// Times Backend::Conv2d on the first GPU, and measures its error against float64. conv2d_peers.py times cuDNN alike.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <vector>

#include "kernels/cuda/cuda_backend.h"
#include "tools/bench/timing.h"

namespace rote {
namespace {

struct Case {
  DType dtype;
  int images, channels, filters, size, kernel, stride;
};

constexpr std::array<Case, 7> kCases = {{
    {DType::kF32, 4, 64, 64, 128, 8, 1},
    {DType::kF32, 4, 64, 64, 128, 16, 1},
    {DType::kF32, 2, 128, 128, 256, 16, 1},
    {DType::kF32, 1, 128, 128, 256, 32, 1},
    {DType::kBF16, 1, 3, 768, 512, 16, 16},
    {DType::kBF16, 17, 3, 768, 512, 16, 16},
    {DType::kBF16, 1, 3, 1152, 896, 14, 14},
}};

// The same values as they are stored and as float32.
struct Values {
  std::vector<std::byte> stored;
  std::vector<float> exact;

  Values(DType dtype, size_t count) : stored(count * SizeOf(dtype)), exact(count) {}
  void Widen(DType dtype) { Convert(stored.data(), dtype, exact.data(), DType::kF32, exact.size()); }
};

Values RandomValues(DType dtype, size_t count, std::mt19937& random) {
  Values values(dtype, count);
  std::normal_distribution<float> normal;
  std::ranges::generate(values.exact, [&] { return normal(random); });
  Convert(values.exact.data(), DType::kF32, values.stored.data(), dtype, count);
  values.Widen(dtype);
  return values;
}

// Relative L2 error over a random sample of the outputs.
double SampledError(const Case& test, const Values& input, const Values& filters, const Values& output, int side,
                    std::mt19937& random) {
  double error = 0;
  double norm = 0;
  for (int sample = 0; sample < 2000; ++sample) {
    const size_t at = random() % output.exact.size();
    const size_t top = at / side % side * test.stride;
    const size_t left = at % side * test.stride;
    const size_t plane = at / side / side;
    const float* weight = &filters.exact[plane % test.filters * test.channels * test.kernel * test.kernel];
    double sum = 0;
    for (int channel = 0; channel < test.channels; ++channel) {
      for (int y = 0; y < test.kernel; ++y) {
        const size_t row = (plane / test.filters * test.channels + channel) * test.size + top + y;
        for (int x = 0; x < test.kernel; ++x) sum += double{*weight++} * input.exact[row * test.size + left + x];
      }
    }
    error += std::pow(output.exact[at] - sum, 2);
    norm += sum * sum;
  }
  return std::sqrt(error / norm);
}

// A large copy before each call empties the L2 cache and keeps calls from overlapping. Its time is taken off
// round by round, because the card's clocks drift.
double ColdSeconds(Backend& backend, int calls, const std::function<void()>& call) {
  constexpr size_t kFlushBytes = 128 << 20;
  const Buffer flush = backend.pool().Acquire(2 * kFlushBytes);
  const auto time = [&](bool with_call) {
    return Seconds([&] {
      for (int i = 0; i < calls; ++i) {
        backend.Copy(flush.data(), flush.data<std::byte>() + kFlushBytes, kFlushBytes);
        if (with_call) call();
      }
      int32_t word = 0;
      Download(backend, std::span(&word, 1), flush.data());
    });
  };
  return Median([&] { return time(true) - time(false); }) / calls;
}

void Measure(Backend& backend, const Case& test) {
  const ConvAxis axis{.input = test.size, .kernel = test.kernel, .stride = test.stride};
  const ConvShape shape{test.images, test.channels, test.filters, axis, axis};
  const int taps = test.channels * test.kernel * test.kernel;
  std::mt19937 random(test.size);
  const Values input = RandomValues(test.dtype, test.images * test.channels * test.size * test.size, random);
  const Values filters = RandomValues(test.dtype, test.filters * taps, random);
  Values output(test.dtype, shape.pixels() * test.filters);

  const HostMatrix matrix{filters.stored.data(), test.dtype, test.filters, taps};
  const std::unique_ptr<Weight> weight = backend.PrepareWeight({&matrix, 1}, test.dtype, {});
  const Buffer device_input = backend.pool().Acquire(input.stored.size());
  const Buffer device_output = backend.pool().Acquire(output.stored.size());
  const Buffer workspace = backend.pool().Acquire(backend.Conv2dWorkspaceBytes(shape, test.dtype));
  backend.Upload(device_input.data(), input.stored);
  const double seconds = ColdSeconds(backend, test.dtype == DType::kF32 ? 4 : 200, [&] {
    backend.Conv2d({.shape = shape,
                    .dtype = test.dtype,
                    .input = device_input.data(),
                    .filters = {.weight = weight.get()},
                    .output = device_output.data(),
                    .workspace = workspace.data()});
  });
  Download<std::byte>(backend, output.stored, device_output.data());
  output.Widen(test.dtype);
  fmt::print("{} batch {} size {} kernel {} channels {} filters {}: rote {:.4f} ms, error {:.1e}\n", NameOf(test.dtype),
             test.images, test.size, test.kernel, test.channels, test.filters, seconds * 1e3,
             SampledError(test, input, filters, output, axis.output(), random));
}

}  // namespace
}  // namespace rote

int main() {
  try {
    const std::unique_ptr<rote::Backend> backend = rote::MakeCudaBackend(0);
    for (const rote::Case& test : rote::kCases) rote::Measure(*backend, test);
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 3;
  }
}
