#ifndef ROTE_KERNELS_CUDA_LINEAR_FP8_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_FP8_CUH_

#include <cuda.h>

#include "kernels/cuda/ops/ops.cuh"

// Products of FP8 weights and bf16 rows that are rounded to FP8, on Hopper.
namespace rote::cuda {

inline constexpr int kSlabRows = 32;  // Of a weight, in one TMA copy.

struct Fp8Matrix {
  CUtensorMap slabs;
  const std::byte* codes = nullptr;  // [rows, cols]
  const float* scales = nullptr;     // One for each row or, with blocks, for each 128 columns of each row.
  int rows = 0;
  int cols = 0;
  bool has_blocks = false;
};

// Input rows, each with its own scale.
struct Fp8Rows {
  std::byte* codes = nullptr;
  float* scales = nullptr;
  int count = 0;
};

void RoundToFp8(Stream& stream, Matrix input, const Fp8Rows& output);
// Of the residual after AddRmsNorm.
void NormAndRoundToFp8(Stream& stream, const Residual& residual, NormWeights norm, const Fp8Rows& output);

// Whether Fp8Linear can take the input as it is. Every block would repeat the rounding, which pays only for one row.
bool SuitsRawFp8Input(int rows, int inputs);
// Whether it can rotate and store these heads itself.
bool SuitsFp8Rope(int rows, int head_dim);

// Each sum takes its columns in plain order, so a row's result depends neither on the other rows nor on the tiles.
void Fp8Linear(Stream& stream, const FusedInput& raw, const Fp8Matrix& weight, const LinearTargets& targets);
void Fp8Linear(Stream& stream, const Fp8Rows& input, const Fp8Matrix& weight, const LinearTargets& targets);

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_FP8_CUH_
