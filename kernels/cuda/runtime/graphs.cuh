#ifndef ROTE_KERNELS_CUDA_RUNTIME_GRAPHS_CUH_
#define ROTE_KERNELS_CUDA_RUNTIME_GRAPHS_CUH_

#include <cstdint>
#include <functional>
#include <map>

#include "kernels/cuda/runtime/stream.cuh"

namespace rote::cuda {

// Records the launches that `ops` makes the first time it sees a key, and replays them as one launch.
class Graphs {
 public:
  void Replay(Stream& stream, int64_t key, const std::function<void()>& ops);

 private:
  std::map<int64_t, Owned<cudaGraphExec_t>> graphs_;
};

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_RUNTIME_GRAPHS_CUH_
