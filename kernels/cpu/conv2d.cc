// A task gathers the patches under a run of output pixels into a panel that stays in L2, and multiplies it by the
// filters. A pixel is a row of that product, so its bits depend on no other pixel.

#include <hwy/base.h>

#include <algorithm>

#include "kernels/cpu/ops.h"

namespace rote::cpu {
namespace {

constexpr int kTaskPixels = 96;

int PatchElements(const ConvShape& shape) { return shape.channels * shape.y.kernel * shape.x.kernel; }

// The kernel's taps [first, end) along one axis fall inside the input, where tap 0 would be at `origin`.
struct Taps {
  int origin;
  int first;
  int end;

  Taps(ConvAxis axis, int output)
      : origin(output * axis.stride - axis.padding),
        first(std::max(-origin, 0)),
        end(std::min(axis.kernel, axis.input - origin)) {}
};

template <typename T>
void GatherPatch(const ConvShape& shape, const T* images, int64_t pixel, float* patch) {
  const auto in_image = static_cast<int>(pixel % shape.pixels_per_image());
  const Taps rows(shape.y, in_image / shape.x.output());
  const Taps cols(shape.x, in_image % shape.x.output());
  if (rows.end - rows.first < shape.y.kernel || cols.end - cols.first < shape.x.kernel) {
    std::fill_n(patch, PatchElements(shape), 0.0F);
  }
  const int64_t first_plane = pixel / shape.pixels_per_image() * shape.channels;
  for (int channel = 0; channel < shape.channels; ++channel) {
    for (int row = rows.first; row < rows.end; ++row) {
      const T* from = images + ((first_plane + channel) * shape.y.input + rows.origin + row) * shape.x.input;
      float* to = patch + (channel * shape.y.kernel + row) * shape.x.kernel;
      for (int col = cols.first; col < cols.end; ++col) to[col] = hwy::ConvertScalarTo<float>(from[cols.origin + col]);
    }
  }
}

// `sums` is [pixels, filters].
template <typename T>
void StorePlanes(const ConvShape& shape, Matrix sums, int64_t first_pixel, T* images) {
  const int64_t plane = shape.pixels_per_image();
  for (int row = 0; row < sums.rows; ++row) {
    const int64_t pixel = first_pixel + row;
    T* to = images + pixel / plane * plane * shape.filters + pixel % plane;
    for (int filter = 0; filter < shape.filters; ++filter) {
      to[filter * plane] = hwy::ConvertScalarTo<T>(sums.row<float>(row)[filter]);
    }
  }
}

template <typename T>
void Convolve(ThreadPool& threads, const Convolution& convolution) {
  const ConvShape& shape = convolution.shape;
  threads.Run(static_cast<int>(CeilDiv<int64_t>(shape.pixels(), kTaskPixels)), [&](int task, int thread) {
    const int64_t first = int64_t{task} * kTaskPixels;
    const auto pixels = static_cast<int>(std::min<int64_t>(kTaskPixels, shape.pixels() - first));
    float* scratch = static_cast<float*>(convolution.workspace) + thread * Conv2dFloatsPerThread(shape);
    const Matrix patches = {scratch + MatMulScratchFloats(), DType::kF32, pixels, PatchElements(shape)};
    for (int row = 0; row < pixels; ++row) {
      GatherPatch(shape, static_cast<const T*>(convolution.input), first + row, patches.row<float>(row));
    }
    if (convolution.adds_to_rows) {
      const Matrix rows = {static_cast<float*>(convolution.output) + first * shape.filters, DType::kF32, pixels,
                           shape.filters};
      MatMulOnThisThread(patches, convolution.filters, Product::kAdd, rows, scratch);
    } else {
      const Matrix sums = {patches.row<float>(kTaskPixels), DType::kF32, pixels, shape.filters};
      MatMulOnThisThread(patches, convolution.filters, Product::kStore, sums, scratch);
      StorePlanes(shape, sums, first, static_cast<T*>(convolution.output));
    }
  });
}

}  // namespace

// The product's scratch, the patches, then their sums.
size_t Conv2dFloatsPerThread(const ConvShape& shape) {
  return MatMulScratchFloats() + size_t{kTaskPixels} * (PatchElements(shape) + shape.filters);
}

void Conv2d(ThreadPool& threads, const Convolution& convolution) {
  if (convolution.dtype == DType::kBF16) return Convolve<hwy::bfloat16_t>(threads, convolution);
  if (convolution.dtype == DType::kF16) return Convolve<hwy::float16_t>(threads, convolution);
  Convolve<float>(threads, convolution);
}

}  // namespace rote::cpu
