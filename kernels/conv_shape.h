#ifndef ROTE_KERNELS_CONV_SHAPE_H_
#define ROTE_KERNELS_CONV_SHAPE_H_

#include <cstdint>

#include "kernels/tensor.h"

namespace rote {

// One spatial axis of a convolution. The kernel is no larger than the padded input.
struct ConvAxis {
  int input = 0;
  int kernel = 0;
  int stride = 1;
  int padding = 0;  // Zeros on each side.

  [[nodiscard]] ROTE_HOST_DEVICE int output() const { return (input + 2 * padding - kernel) / stride + 1; }
};

// A cross-correlation of [images, channels, y.input, x.input] with [filters, channels, y.kernel, x.kernel].
struct ConvShape {
  int images = 0;
  int channels = 0;
  int filters = 0;
  ConvAxis y;
  ConvAxis x;

  [[nodiscard]] ROTE_HOST_DEVICE int pixels_per_image() const { return y.output() * x.output(); }
  [[nodiscard]] ROTE_HOST_DEVICE int64_t pixels() const { return int64_t{images} * pixels_per_image(); }
};

}  // namespace rote

#endif  // ROTE_KERNELS_CONV_SHAPE_H_
