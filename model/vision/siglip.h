#ifndef ROTE_MODEL_VISION_SIGLIP_H_
#define ROTE_MODEL_VISION_SIGLIP_H_

#include <array>
#include <span>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "model/support/config.h"
#include "model/vision/image/image.h"
#include "model/weights/decoder_weights.h"

namespace rote {

inline constexpr int kColours = 3;

struct SiglipSpec {
  std::vector<std::string> prefixes;  // What its tensors' names may start with.
  int hidden = 0;
  int ffn = 0;
  int layers = 0;
  HeadShape heads;
  int tile_side = 0;  // In pixels.
  int patch_side = 0;
  float norm_epsilon = 1e-6F;
  std::array<std::array<float, 256>, kColours> levels{};  // The input that stands for each 8-bit level of each colour.

  [[nodiscard]] int patches_per_side() const { return tile_side / patch_side; }
  [[nodiscard]] int patches() const { return patches_per_side() * patches_per_side(); }
};

// `spec` holds the prefixes and what absent keys of `vision_config` mean. `processor` is the image processor's
// settings.
SiglipSpec ReadSiglipSpec(const Config& vision_config, const Config& processor, SiglipSpec spec);

// Views of what a WeightStore owns.
struct SiglipWeights {
  Linear stem;
  const Weight* positions = nullptr;
  std::vector<LayerWeights> layers;
  NormWeights final_norm;
};

SiglipWeights LoadSiglipWeights(const SiglipSpec& spec, WeightStore& store);

// The SigLIP vision transformer with its activations. To the ops, each tile is a prompt whose rows all see each other.
class SiglipTower {
 public:
  SiglipTower(const SiglipSpec& spec, SiglipWeights weights, Backend& backend, DType activations, int max_tiles);

  // Gives [tiles · patches, hidden], before the final norm, which the next op applies as it reads.
  Residual Forward(std::span<const Image* const> tiles);

  [[nodiscard]] NormWeights final_norm() const { return weights_.final_norm; }

 private:
  void DescribeRows(int max_tiles);
  void UploadPixels(std::span<const Image* const> tiles);
  [[nodiscard]] ConvShape StemShape(int tiles) const;

  const SiglipSpec* spec_;
  SiglipWeights weights_;
  Backend* backend_;
  DType activations_;
  std::vector<TokenRow> host_rows_;
  std::vector<RowRange> host_chunks_;
  std::vector<std::byte> host_pixels_;  // One tile.
  Buffer rows_;
  Buffer chunks_;
  Buffer page_numbers_;
  Buffer positions_;
  Buffer pixels_;
  Buffer stem_workspace_;
  Buffer residual_;
  Buffer queries_;
  Buffer attended_;
  Buffer activated_;
  Buffer keys_;  // One layer's pages, which every layer writes over.
  Buffer values_;
};

// A new buffer that holds `items`.
template <typename T>
Buffer Uploaded(Backend& backend, const std::vector<T>& items) {
  Buffer buffer = backend.pool().Acquire(sizeof(T) * items.size());
  Upload<T>(backend, buffer.data(), items);
  return buffer;
}

}  // namespace rote

#endif  // ROTE_MODEL_VISION_SIGLIP_H_
