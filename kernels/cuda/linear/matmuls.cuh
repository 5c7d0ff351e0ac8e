#ifndef ROTE_KERNELS_CUDA_LINEAR_MATMULS_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_MATMULS_CUH_

#include "kernels/cuda/linear/weight.cuh"
#include "kernels/cuda/ops/ops.cuh"

// Our own matmul kernels. Each sums in the order that the weight gives, so a token's result depends neither on the
// other tokens, nor on the tiles, nor on the kernel.
namespace rote::cuda {

inline constexpr int kRowPieceBytes = 256;  // What a piece has of a token, or of a row that is stored row-major.
inline constexpr int kStepBytes = 32;       // Of a token, in one mma.
inline constexpr int kFp8BandRows = 32;     // In one TMA copy.

// Consecutive tokens that meet one expert. Those after the last that is needed are empty.
struct ExpertRun {
  int32_t expert = 0;
  RowRange places;
};

inline constexpr int kMostPipelinedPlaces = 32;
inline constexpr int kMostInOrderTokens = 16;  // Of a narrow model.

// They were written before the stream's last fence.
struct ExpertRuns {
  const ExpertRun* runs = nullptr;
  int count = 0;
  int most_places = 0;  // In one: a power of two from 8 to 32, or to 128 for WarpgroupMatmul.
};

// Of two products of one input, the small second can run beside the first.
enum class Company : uint8_t { kAlone, kFirst, kSecond };

// A matmul's input, in the type and the column order that the weight wants.
struct Tokens {
  const void* data = nullptr;
  int count = 0;
  const float* scales = nullptr;  // Of each FP8 token.
  // A raw token is one that every block prepares for itself. If there is a norm it is float32, and else bf16. Only
  // InOrderMatmul takes several, of up to kWidestWarpRow.
  bool is_raw = false;
  NormWeights norm = {};    // An RMSNorm.
  ExpertRuns experts = {};  // If there are any, a single token stands for that of every place.
  Company company = Company::kAlone;
};

// Any storage, on any card. A raw token needs a norm, and a weight that is not FP8.
void PipelinedMatmul(Stream& stream, const Tokens& tokens, const CudaWeight& weight, const LinearTargets& targets);
// How many slices give its few tokens enough warps.
int SlicesFor(const Card& card, int tiles, int pieces);

// Many tokens by a packed weight, on Hopper. It takes no QkvTargets.
void WarpgroupMatmul(Stream& stream, const Tokens& tokens, const WeightView& weight, const LinearTargets& targets);

// Many tokens by 16-bit gates and ups, on Hopper, in cuBLAS's order.
void GatedMatmul(Stream& stream, const Tokens& tokens, const CudaWeight& weight, const GatedTargets& targets);
bool SuitsGatedMatmul(const Card& card, const CudaWeight& weight, const GatedTargets& targets);

// FP8 on Hopper, where wgmma keeps fewer bits of a sum than mma does, and so must take every batch size.
void Fp8Matmul(Stream& stream, const Tokens& tokens, const CudaWeight& weight, const LinearTargets& targets);

// A few tokens by a 16-bit weight that has one slice, as cuBLAS's order demands on Hopper. A tile then has one warp,
// which has no time to copy as well.
void InOrderMatmul(Stream& stream, const Tokens& tokens, const CudaWeight& weight, const LinearTargets& targets);
bool SuitsInOrderMatmul(const Card& card, int tokens, const WeightView& weight, bool is_narrow);

// Experts that tensor cores cannot take: in float32, or with rows that are not a multiple of 16 bytes.
void PlainExpertMatmul(Stream& stream, const Tokens& tokens, Matrix weight, const float* bias, Matrix output);

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_MATMULS_CUH_
