#include <algorithm>
#include <numeric>

#include "kernels/cuda/ops/conv2d.cuh"
#include "kernels/cuda/runtime/primitives.cuh"

// An implicit GEMM on tensor cores: [output pixels, taps] · [filters, taps]ᵀ.
//
// Input and filters are first permuted, without repeating anything, to [n, channels / 8, height, width, 8]. A "unit" of
// 8 channels is then one 16-byte copy, and the taps of a pixel are gathered unit by unit. A float32 value is stored as
// two bf16 parts, high and low, and three of their four products are summed.
namespace rote::cuda {
namespace {

using Unit = uint4;

// A stem has 3 channels, which would leave most of a unit empty. So `fold` neighbouring columns, where the stride lets
// every window take them together, count as channels of one column.
struct FoldedShape {
  ConvShape original;
  int fold;
  int channel_units;
  ConvAxis x;

  explicit FoldedShape(const ConvShape& shape)
      : original(shape),
        fold(std::gcd(std::gcd(shape.x.stride, shape.x.kernel), shape.x.padding)),
        channel_units(CeilDiv(shape.channels * fold, 8)),
        x{CeilDiv(shape.x.input, fold), shape.x.kernel / fold, shape.x.stride / fold, shape.x.padding / fold} {}

  __host__ __device__ int taps() const { return channel_units * original.y.kernel * x.kernel; }
  __host__ __device__ int64_t filter_units() const { return int64_t{original.filters} * taps(); }
  __host__ __device__ int64_t image_units() const { return int64_t{channel_units} * original.y.input * x.input; }
  __host__ __device__ int64_t input_units() const { return original.images * image_units(); }
  // The workspace is the input, then the filters, for each part.
  __host__ __device__ int64_t part_units() const { return input_units() + filter_units(); }
};

template <typename T>
constexpr int kParts = std::is_same_v<T, float> ? 2 : 1;
template <typename T>
using PartType = std::conditional_t<std::is_same_v<T, float>, __nv_bfloat16, T>;

constexpr int kPermuteThreads = 256;

// A thread writes one unit of the input or of the filters.
template <typename T>
__global__ void PermuteKernel(FoldedShape shape, const T* input, const T* filters, Unit* workspace) {
  FollowLastKernel();
  const int64_t unit = int64_t{blockIdx.x} * kPermuteThreads + threadIdx.x;
  if (unit >= shape.part_units()) return;
  const bool is_input = unit < shape.input_units();
  const int height = is_input ? shape.original.y.input : shape.original.y.kernel;
  const int width = is_input ? shape.original.x.input : shape.original.x.kernel;
  const int folded_width = is_input ? shape.x.input : shape.x.kernel;
  const int64_t index = is_input ? unit : unit - shape.input_units();
  const int64_t plane = index / (height * folded_width);
  const int within = static_cast<int>(index - plane * (height * folded_width));
  const int64_t item = plane / shape.channel_units;
  const int first_channel = static_cast<int>(plane - item * shape.channel_units) * 8;
  const T* source =
      (is_input ? input : filters) + (item * shape.original.channels * height + within / folded_width) * width;

  Pack<PartType<T>, 8> high, low;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int channel = (first_channel + i) / shape.fold;
    const int column = within % folded_width * shape.fold + (first_channel + i) % shape.fold;
    const bool exists = channel < shape.original.channels && column < width;
    const float value = exists ? static_cast<float>(source[int64_t{channel} * height * width + column]) : 0;
    high.at[i] = static_cast<PartType<T>>(value);
    low.at[i] = static_cast<PartType<T>>(value - static_cast<float>(high.at[i]));
  }
  workspace[unit] = reinterpret_cast<const Unit&>(high);
  if (kParts<T> == 2) workspace[shape.part_units() + unit] = reinterpret_cast<const Unit&>(low);
}

constexpr int kBlockPixels = 128;
constexpr int kBlockFilters = 64;
constexpr int kStageTaps = 4;  // In units: 32 products.
constexpr int kStages = 3;
// Tensor cores truncate as they accumulate, so their sums are moved to ordinary ones after this many stages.
constexpr int kStagesPerDrain = 16;

// One part of one stage. The padding spreads a filter's four units, which neighbouring threads copy, over the banks.
struct Tiles {
  Unit pixels[kStageTaps][kBlockPixels];
  Unit filters[kStageTaps][kBlockFilters + 2];
};

// Walks one output pixel's taps. The column moves fastest, so that neighbouring taps hit the same cache lines.
struct TapWalker {
  const Unit* image;
  int top, left;  // Of the window. A pixel that does not exist has one that misses the image.
  int channel_unit = 0, row = 0, column = 0;

  __device__ TapWalker(const FoldedShape& shape, const Unit* input, int64_t pixel) {
    const ConvShape& original = shape.original;
    const bool exists = pixel < original.pixels();
    const int within = static_cast<int>(pixel % original.pixels_per_image());
    image = input + (exists ? pixel / original.pixels_per_image() : 0) * shape.image_units();
    top = exists ? within / original.x.output() * original.y.stride - original.y.padding : original.y.input;
    left = within % original.x.output() * shape.x.stride - shape.x.padding;
  }

  __device__ void Advance(const FoldedShape& shape) {
    if (++column < shape.x.kernel) return;
    column = 0;
    if (++row < shape.original.y.kernel) return;
    row = 0;
    ++channel_unit;
  }

  // Null in the padding, and past the last tap.
  __device__ const Unit* Find(const FoldedShape& shape) const {
    const int height = shape.original.y.input;
    const int y = top + row, x = left + column;
    if (y < 0 || y >= height || x < 0 || x >= shape.x.input || channel_unit >= shape.channel_units) return nullptr;
    return image + (int64_t{channel_unit} * height + y) * shape.x.input + x;
  }
};

// sums[32 pixels × 64 filters] += one stage. The small products come first.
template <typename T>
__device__ void MultiplyStage(const Tiles* parts, int first_pixel, float (&sums)[2][8][4]) {
  const int lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (int tap = 0; tap < kStageTaps; tap += 2) {
    uint32_t pixels[kParts<T>][2][4], filters[kParts<T>][4][4];
#pragma unroll
    for (int part = 0; part < kParts<T>; ++part) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        LoadMatrices(pixels[part][i], &parts[part].pixels[tap + lane / 16][first_pixel + i * 16 + lane % 16]);
      }
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        LoadMatrices(filters[part][j], &parts[part].filters[tap + lane / 8 % 2][j * 16 + lane / 16 * 8 + lane % 8]);
      }
    }
#pragma unroll
    for (int product = 2 * kParts<T> - 2; product >= 0; --product) {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const uint32_t(&filter)[4] = filters[product % 2][i % 8 / 2];
        Mma<PartType<T>>(sums[i / 8][i % 8], pixels[product / 2][i / 8], filter[i % 2 * 2], filter[i % 2 * 2 + 1]);
      }
    }
  }
}

// The sums pass through shared memory, so that a thread ends up with one pixel and a warp writes neighbouring ones.
template <typename T>
__device__ void StoreSums(const Convolution& convolution, const float (&sums)[2][8][4], std::byte* shared) {
  using Plane = float[kBlockPixels + 4];
  static_assert(sizeof(Plane) * kBlockFilters <= sizeof(Tiles) * kStages);
  auto* planes = reinterpret_cast<Plane*>(shared);
  const int lane = threadIdx.x % kWarpSize;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 64; ++i) {
    const int pixel = threadIdx.x - lane + i / 32 * 16 + i % 4 / 2 * 8 + lane / 4;
    planes[i / 4 % 8 * 8 + lane % 4 * 2 + i % 2][pixel] = sums[i / 32][i / 4 % 8][i % 4];
  }
  __syncwarp();

  const ConvShape& shape = convolution.shape;
  const int64_t pixel = int64_t{blockIdx.x} * kBlockPixels + threadIdx.x;
  if (pixel >= shape.pixels()) return;
  const int64_t area = shape.pixels_per_image();
  const int first_filter = blockIdx.y * kBlockFilters;
  float* row = static_cast<float*>(convolution.output) + pixel * shape.filters;
  T* image = static_cast<T*>(convolution.output) + pixel / area * shape.filters * area + pixel % area;
#pragma unroll 4
  for (int filter = first_filter; filter < min(shape.filters, first_filter + kBlockFilters); ++filter) {
    const float bias = convolution.filters.bias != nullptr ? convolution.filters.bias[filter] : 0;
    const float value = planes[filter - first_filter][threadIdx.x] + bias;
    if (convolution.adds_to_rows) {
      row[filter] += value;
    } else {
      image[filter * area] = static_cast<T>(value);
    }
  }
}

// A block makes 128 pixels of 64 filters, and a warp 32 of those pixels. Each thread gathers one pixel's taps.
// Grid: (blocks of pixels, blocks of filters).
template <typename T>
__global__ void __launch_bounds__(kBlockPixels) Conv2dKernel(Convolution convolution, FoldedShape shape) {
  extern __shared__ __align__(128) std::byte shared[];
  auto* stages = reinterpret_cast<Tiles(*)[kParts<T>]>(shared);

  LetNextKernelStart();
  const auto* input = static_cast<const Unit*>(convolution.workspace);
  const int64_t part_units = shape.part_units();
  const int64_t first_pixel = int64_t{blockIdx.x} * kBlockPixels;
  const int taps = shape.taps();
  TapWalker walker(shape, input, first_pixel + threadIdx.x);

  const auto load = [&](int step) {
    Tiles* parts = stages[step % kStages];
#pragma unroll
    for (int i = 0; i < kStageTaps; ++i, walker.Advance(shape)) {
      const Unit* from = walker.Find(shape);
#pragma unroll
      for (int part = 0; part < kParts<T>; ++part) {
        CopyAsync16</*kReadAgain=*/true>(&parts[part].pixels[i][threadIdx.x],
                                         (from != nullptr ? from : input) + part * part_units, from != nullptr);
      }
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int slot = threadIdx.x / kStageTaps + i * kBlockFilters / 2;
      const int filter = blockIdx.y * kBlockFilters + slot;
      const int tap = step * kStageTaps + threadIdx.x % kStageTaps;
      const bool exists = filter < convolution.shape.filters && tap < taps;
      const Unit* from = exists ? input + shape.input_units() + int64_t{filter} * taps + tap : input;
#pragma unroll
      for (int part = 0; part < kParts<T>; ++part) {
        CopyAsync16(&parts[part].filters[threadIdx.x % kStageTaps][slot], from + part * part_units, exists);
      }
    }
    EndCopyGroup();
  };

  const int warp_pixel = threadIdx.x / kWarpSize * 32;
  const int steps = CeilDiv(taps, kStageTaps);
  WaitForLastKernel();
#pragma unroll 1
  for (int step = 0; step < kStages - 1; ++step) load(step);
  float totals[2][8][4] = {};
  for (int first_step = 0; first_step < steps; first_step += kStagesPerDrain) {
    float sums[2][8][4] = {};
    for (int step = first_step; step < min(steps, first_step + kStagesPerDrain); ++step) {
      WaitForCopyGroups<kStages - 2>();
      __syncthreads();
      load(step + kStages - 1);
      MultiplyStage<T>(stages[step % kStages], warp_pixel, sums);
    }
#pragma unroll
    for (int i = 0; i < 64; ++i) totals[i / 32][i / 4 % 8][i % 4] += sums[i / 32][i / 4 % 8][i % 4];
  }
  WaitForCopyGroups<0>();
  StoreSums<T>(convolution, totals, shared);
}

}  // namespace

size_t Conv2dWorkspaceBytes(const ConvShape& shape, DType dtype) {
  return sizeof(Unit) * FoldedShape(shape).part_units() * (dtype == DType::kF32 ? 2 : 1);
}

void Conv2d(Stream& stream, const Convolution& convolution, const void* filters) {
  const FoldedShape shape(convolution.shape);
  WithType(convolution.dtype, [&]<typename T>(T) {
    // With a byte of shared memory it divides the cache as the convolution does, which can then start beside it.
    stream.Launch(PermuteKernel<T>, {dim3(CeilDiv<int64_t>(shape.part_units(), kPermuteThreads)), kPermuteThreads, 1},
                  shape, static_cast<const T*>(convolution.input), static_cast<const T*>(filters),
                  static_cast<Unit*>(convolution.workspace));
    const dim3 grid(CeilDiv<int64_t>(convolution.shape.pixels(), kBlockPixels),
                    CeilDiv(convolution.shape.filters, kBlockFilters));
    stream.Launch(Conv2dKernel<T>, {grid, kBlockPixels, sizeof(Tiles) * kParts<T> * kStages}, convolution, shape);
  });
}

}  // namespace rote::cuda
