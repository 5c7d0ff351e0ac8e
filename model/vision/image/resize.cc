// Each axis is filtered in turn, with fixed-point weights and 8-bit levels in between. Every rounding here, and the
// order of the operations on doubles, decides whether the bytes are Pillow's.

#include "model/vision/image/resize.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "kernels/error.h"

namespace rote {
namespace {

constexpr int kFractionBits = 22;  // Leaves an int32_t room for a level, a sign and the filters' overshoot.
constexpr int32_t kHalf = 1 << (kFractionBits - 1);

int Radius(Resample filter) {
  if (filter == Resample::kBilinear) return 1;
  return filter == Resample::kBicubic ? 2 : 3;
}

double Sinc(double x) { return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi); }

double Weight(Resample filter, double distance) {
  if (distance >= Radius(filter)) return 0;
  if (filter == Resample::kBilinear) return 1 - distance;
  if (filter == Resample::kLanczos) return Sinc(distance) * Sinc(distance / 3);
  // Keys' cubic with a = -0.5.
  if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
  return -0.5 * (((distance - 5) * distance + 8) * distance - 4);
}

// The run of input pixels that makes one output pixel.
struct Window {
  size_t first;
  std::vector<int32_t> weights;
};

std::vector<Window> Windows(int in_size, int out_size, Resample filter) {
  const double step = static_cast<double>(in_size) / out_size;
  const double stretch = std::max(step, 1.0);  // Shrinking widens the filter, against aliasing.
  const double reach = Radius(filter) * stretch;
  std::vector<Window> windows(out_size);
  std::vector<double> weights;
  for (int out = 0; out < out_size; ++out) {
    const double centre = (out + 0.5) * step;
    const int first = std::max<int>(std::floor(centre - reach + 0.5), 0);
    const int end = std::min<int>(std::floor(centre + reach + 0.5), in_size);
    weights.clear();
    for (int in = first; in < end; ++in) weights.push_back(Weight(filter, std::abs(in - centre + 0.5) * (1 / stretch)));
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    windows[out].first = first;
    for (double weight : weights) windows[out].weights.push_back(std::lround(weight / total * (1 << kFractionBits)));
  }
  return windows;
}

uint8_t Level(int32_t sum) { return std::clamp((sum + kHalf) >> kFractionBits, 0, 255); }

Image ResizeWidth(const Image& image, int width, Resample filter) {
  if (width == image.width) return image;
  const std::vector<Window> windows = Windows(image.width, width, filter);
  Image result = {width, image.height, std::vector<uint8_t>(size_t{3} * width * image.height)};
  uint8_t* out = result.rgb.data();
  for (int y = 0; y < image.height; ++y) {
    const uint8_t* row = &image.rgb[size_t{3} * image.width * y];
    for (const Window& window : windows) {
      const uint8_t* in = row + window.first * 3;
      int32_t red = 0;
      int32_t green = 0;
      int32_t blue = 0;
      for (int32_t weight : window.weights) {
        red += weight * *in++;
        green += weight * *in++;
        blue += weight * *in++;
      }
      *out++ = Level(red);
      *out++ = Level(green);
      *out++ = Level(blue);
    }
  }
  return result;
}

Image ResizeHeight(const Image& image, int height, Resample filter) {
  if (height == image.height) return image;
  std::vector<int32_t> sums(size_t{3} * image.width);
  Image result = {image.width, height, std::vector<uint8_t>(sums.size() * height)};
  uint8_t* out = result.rgb.data();
  for (const Window& window : Windows(image.height, height, filter)) {
    std::ranges::fill(sums, 0);
    const uint8_t* in = &image.rgb[window.first * sums.size()];
    for (int32_t weight : window.weights) {
      for (int32_t& sum : sums) sum += weight * *in++;
    }
    out = std::ranges::transform(sums, out, Level).out;
  }
  return result;
}

}  // namespace

Image Resize(const Image& image, int width, int height, Resample filter) {
  Require(std::min({width, height, image.width, image.height}) > 0, "images have pixels");
  // Pillow's rule since version 13. Earlier ones nearly always took the width first.
  const bool is_height_first = image.height - height > 2 * std::max(image.width - width, 0);
  return is_height_first ? ResizeWidth(ResizeHeight(image, height, filter), width, filter)
                         : ResizeHeight(ResizeWidth(image, width, filter), height, filter);
}

}  // namespace rote
