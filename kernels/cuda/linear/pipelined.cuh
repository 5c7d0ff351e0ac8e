#ifndef ROTE_KERNELS_CUDA_LINEAR_PIPELINED_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_PIPELINED_CUH_

#include "kernels/cuda/linear/epilogue.cuh"
#include "kernels/cuda/linear/input_form.cuh"

// rote's own matmul, for every storage and any number of rows. Each sum takes its columns in plain order, so a row's
// result depends neither on the other rows nor on the plan. Here an input row is a "token", and "row" means a weight's.
namespace rote::cuda {

inline constexpr int kProducerWarps = 4;
inline constexpr int kMaxStages = 12;
inline constexpr int kMaxRopeTokens = 16;  // With more, RoPE cannot be the epilogue.

// One token that each block normalises or reforms for itself, which saves a kernel.
struct RawToken {
  const void* data = nullptr;  // Float32 if there is a norm, and of the activation type if not.
  NormWeights norm = {};       // An RMSNorm; none if its scale is null.
};

bool SuitsRawToken(const CudaWeight& weight);

void MultiplyPipelined(Stream& stream, const RawToken& input, const CudaWeight& weight, const Epilogue& epilogue);
void MultiplyPipelined(Stream& stream, const FormedRows& input, const CudaWeight& weight, const Epilogue& epilogue);

// How the work is cut up. A block's tile is `tokens` by 16 rows for each of its consumer warps. A pipeline stage holds
// `depth` pieces of the tile's input, in panels, and then the same pieces of each band of weights.
struct PipelinePlan {
  bool uses_tma = false;
  bool uses_wgmma = false;
  int tokens = 0;
  int warps = 0;
  int depth = 0;
  int stages = 0;
  int lead = 0;  // The stages whose weights are fetched while the last kernel still runs.
  int prefetched = 0;
  int pieces = 0;  // In a row.
  int token_tiles = 0;
  int tiles = 0;
  int input_bytes = 0;  // In a stage.
  int band_bytes = 0;   // In a stage.
  int stage_bytes = 0;
  int raw_token_bytes = 0;  // After the stages. Beyond those is room for the token before it is reformed.
};

struct PipelineJob {
  WeightView weight;
  CUtensorMap input_map;
  FormedRows input;
  int input_row_bytes;
  RawToken raw_token;
  InputForm form;
  PipelinePlan plan;
  Epilogue epilogue;
};

using PipelineKernel = void (*)(PipelineJob);

// The kernel's instances, in separate files because they are slow to compile.
PipelineKernel RowMajorKernel(const CudaWeight& weight, const PipelinePlan& plan);
PipelineKernel PackedKernel(int tokens);
PipelineKernel PackedWarpgroupKernel(int tokens);

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_PIPELINED_CUH_
