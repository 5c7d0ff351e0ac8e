#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "tests/kernels/harness.h"
#include "tests/kernels/random_linear.h"

namespace rote::test {
namespace {

// Random images and filters of one shape.
class RandomConvolution {
 public:
  RandomConvolution(Backend& backend, const ConvShape& shape, DType type, bool has_bias)
      : backend_(backend),
        shape_(shape),
        type_(type),
        filters_(backend, {type}, {{shape.filters}}, shape.channels * shape.y.kernel * shape.x.kernel, has_bias, 1),
        input_(RandomTable(shape.images * shape.channels * shape.y.input, shape.x.input, 2, 1, type)),
        start_(RandomTable(static_cast<int>(shape.pixels()), shape.filters, 3)) {}

  // Checks both forms of the output against the reference, and that the last image alone gives the same bits.
  void Check() const {
    const std::vector<std::vector<Expected>> products = Reference();
    for (const bool adds : {false, true}) {
      SCOPED_TRACE(adds ? "added to rows" : "stored as planes");
      const Table all = Run({0, shape_.images}, adds);
      std::vector<std::vector<Expected>> expected = products;
      double error_squares = 0;
      double squares = 0;
      for (int pixel = 0; pixel < all.rows; ++pixel) {
        for (int filter = 0; filter < all.cols; ++filter) {
          Expected& cell = expected[pixel][filter];
          squares += cell.value * cell.value;
          if (adds) {
            cell = {cell.value + start_[pixel][filter], cell.tolerance + kFloatSlack * std::abs(start_[pixel][filter])};
          }
          error_squares += std::pow(all[pixel][filter] - cell.value, 2);
          cell = cell.StoredAs(adds ? DType::kF32 : type_);
        }
      }
      ExpectClose("[pixel, filter]", all, expected);
      if (type_ == DType::kF32) {
        EXPECT_LT(std::sqrt(error_squares / squares), 5e-5);
      }
      const RowRange last = {shape_.images - 1, 1};
      ExpectSameBits("the last image alone", Run(last, adds), all.Slice(Times(last, shape_.pixels_per_image())));
    }
  }

 private:
  static RowRange Times(RowRange images, int rows_each) { return {images.first * rows_each, images.count * rows_each}; }

  // The result is [pixels, filters] in either form.
  [[nodiscard]] Table Run(RowRange images, bool adds) const {
    ConvShape shape = shape_;
    shape.images = images.count;
    const int plane = shape.pixels_per_image();
    const DeviceTable input(backend_, type_, input_.Slice(Times(images, shape.channels * shape.y.input)));
    // The planes have a spare one after them, which must stay NaN.
    const DeviceTable output = adds ? DeviceTable(backend_, DType::kF32, start_.Slice(Times(images, plane)))
                                    : DeviceTable(backend_, type_, shape.images * shape.filters + 1, plane);
    const Buffer workspace =
        ToDevice(backend_, std::vector(backend_.Conv2dWorkspaceBytes(shape, type_), std::byte{0xff}));
    backend_.Conv2d({.shape = shape,
                     .dtype = type_,
                     .input = input.matrix().data,
                     .filters = filters_.linear(),
                     .output = output.matrix().data,
                     .adds_to_rows = adds,
                     .workspace = workspace.data()});
    Table written = output.Read();
    if (adds) return written;
    EXPECT_TRUE(std::ranges::all_of(written[written.rows - 1], [](float cell) { return std::isnan(cell); }))
        << "the op wrote past its output";
    Table rows(shape.images * plane, shape.filters);
    for (int pixel = 0; pixel < rows.rows; ++pixel) {
      for (int filter = 0; filter < rows.cols; ++filter) {
        rows[pixel][filter] = written[pixel / plane * shape.filters + filter][pixel % plane];
      }
    }
    return rows;
  }

  [[nodiscard]] std::vector<double> Patch(int image, int top, int left) const {
    std::vector<double> patch;
    for (int channel = 0; channel < shape_.channels; ++channel) {
      for (int y = top; y < top + shape_.y.kernel; ++y) {
        for (int x = left; x < left + shape_.x.kernel; ++x) {
          const bool inside = y >= 0 && y < shape_.y.input && x >= 0 && x < shape_.x.input;
          patch.push_back(inside ? input_[(image * shape_.channels + channel) * shape_.y.input + y][x] : 0);
        }
      }
    }
    return patch;
  }

  [[nodiscard]] std::vector<std::vector<Expected>> Reference() const {
    // Each float32 operand may be split into two bf16 parts.
    const double roundoff = type_ == DType::kF32 ? 2 * std::pow(UnitRoundoff(DType::kBF16), 2) : 0;
    const ConvAxis y = shape_.y;
    const ConvAxis x = shape_.x;
    std::vector<std::vector<Expected>> pixels;
    for (int image = 0; image < shape_.images; ++image) {
      for (int top = -y.padding; top + y.kernel <= y.input + y.padding; top += y.stride) {
        for (int left = -x.padding; left + x.kernel <= x.input + x.padding; left += x.stride) {
          pixels.push_back(filters_.Reference(Patch(image, top, left), roundoff));
        }
      }
    }
    return pixels;
  }

  Backend& backend_;
  ConvShape shape_;
  DType type_;
  RandomLinear filters_;
  Table input_;  // [images · channels · height, width]
  Table start_;  // What rows hold before they are added to.
};

class Conv2dTest : public OpTest {
 protected:
  // An axis is {input, kernel, stride, padding}.
  void Check(const std::vector<ConvShape>& shapes) {
    const auto describe = [](ConvAxis axis) {
      return fmt::format("{} by kernel {}, stride {}, padding {}", axis.input, axis.kernel, axis.stride, axis.padding);
    };
    int cases = 0;
    for (const DType type : kAllTypes) {
      Reserve(backend(), {.activations = backend().ActivationType(type),
                          .rows = 1,
                          .generated_rows = 1,
                          .sampled_rows = 1,
                          .hidden = 64,
                          .ffn = 64,
                          .vocab = 64,
                          .heads = {1, 1, 64}});
      for (const ConvShape& shape : shapes) {
        const bool has_bias = cases++ % 4 != 3;
        SCOPED_TRACE(fmt::format("{}, {} images, {} channels, {} filters; y {}; x {}{}", NameOf(type), shape.images,
                                 shape.channels, shape.filters, describe(shape.y), describe(shape.x),
                                 has_bias ? "; bias" : ""));
        RandomConvolution(backend(), shape, type, has_bias).Check();
      }
    }
  }
};

TEST_F(Conv2dTest, EachCountOfChannelsAndFilters) {
  std::vector<ConvShape> shapes;
  for (const int channels : {1, 3, 5, 8, 64}) {
    for (const int filters : {7, 64, 130}) shapes.push_back({2, channels, filters, {9, 3, 1, 1}, {8, 3, 1, 1}});
  }
  Check(shapes);
}

TEST_F(Conv2dTest, StridesPaddingAndUnequalAxes) {
  Check({
      {1, 1, 1, {1, 1}, {1, 1}},
      {3, 64, 64, {8, 1}, {16, 1}},
      {2, 5, 7, {13, 1, 2}, {11, 1, 3}},
      {2, 8, 64, {17, 2, 3}, {19, 2, 5, 1}},
      {2, 8, 130, {16, 2, 2}, {16, 4, 4}},
      {3, 5, 7, {10, 3, 3, 1}, {11, 3, 3, 2}},
      {2, 3, 64, {23, 7, 2, 3}, {29, 7, 2, 3}},
      {2, 8, 7, {12, 1, 1, 0}, {37, 5, 2, 2}},
      {2, 3, 130, {21, 6, 4, 0}, {9, 1, 1, 1}},
      {2, 1, 7, {2, 5, 1, 2}, {3, 2, 1, 4}},
      {5, 5, 64, {4, 4}, {6, 6}},
      {2, 8, 7, {34, 3}, {66, 3}},
      {1, 3, 7, {3, 3}, {301, 3}},
  });
}

TEST_F(Conv2dTest, PatchStems) {
  Check({
      {2, 3, 64, {128, 16, 16}, {144, 16, 16}},
      {3, 3, 130, {48, 16, 16}, {32, 16, 16}},
      {2, 3, 7, {50, 16, 16}, {37, 16, 16}},
      {2, 3, 64, {112, 14, 14}, {126, 14, 14}},
      {3, 3, 130, {42, 14, 14}, {70, 14, 14}},
      {2, 3, 7, {48, 14, 14}, {33, 14, 14}},
  });
}

TEST_F(Conv2dTest, SumsOfOverFourThousandTerms) {
  Check({
      {2, 512, 64, {5, 3, 1, 1}, {4, 3, 1, 1}},
      {2, 64, 130, {10, 9}, {12, 9}},
      {2, 5, 7, {33, 31}, {40, 33, 2, 1}},
  });
}

}  // namespace
}  // namespace rote::test
