#ifndef ROTE_KERNELS_CUDA_RUNTIME_STREAM_CUH_
#define ROTE_KERNELS_CUDA_RUNTIME_STREAM_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <memory>
#include <string>
#include <type_traits>
#include <unordered_set>
#include <vector>

#include "kernels/dtype.h"

namespace rote::cuda {

// Throws SystemError, or OutOfMemoryError, that says what was being done.
void Check(cudaError_t status, const char* doing);

// Owns a handle of the CUDA runtime or of cuBLAS.
template <typename Handle, typename Status = cudaError_t>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Status (*)(Handle)>;

struct LaunchShape {
  dim3 grid;
  int threads = 0;
  size_t shared_bytes = 0;  // If not 0, most of the L1 cache, where ordinary loads wait, becomes shared memory.
  int cluster_blocks = 1;   // Neighbours along x that can reach each other's shared memory, on Hopper.
};

// What a kernel's own shared variables take at most, up to the alignment of its dynamic shared memory.
inline constexpr int kStaticSharedBytes = 1024;

// What the kernels may use: what the card has, their machine code was compiled for, and $ROTE_CUDA_ARCH leaves.
struct Card {
  int multiprocessors = 0;
  int max_shared_bytes = 0;  // Of a block, which is nearly all of a multiprocessor's.
  bool is_hopper = false;    // It has wgmma, and TMA is used.
  bool starts_early = false;
  bool has_fp8 = false;
  std::string limit = {};  // If $ROTE_CUDA_ARCH is set, "as sm_80" or the like.

  // Of a block that takes that part of a multiprocessor's shared memory. The driver adds 1 KiB to each block's.
  [[nodiscard]] int SharedFraction(int parts, int of) const { return (max_shared_bytes + 1024) * parts / of - 1024; }
};

// The one queue that all of a back end's work goes through.
//
// From Hopper on a kernel starts while the one before it still runs (programmatic dependent launch). So every kernel
// calls WaitForLastKernel before it writes anything, or reads what a kernel wrote.
class Stream {
 public:
  explicit Stream(int device);

  [[nodiscard]] cudaStream_t handle() const { return handle_.get(); }
  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] const Card& card() const { return card_; }

  template <typename... Parameters>
  void Launch(void (*kernel)(Parameters...), const LaunchShape& shape, std::type_identity_t<Parameters>... arguments) {
    void* pointers[] = {&arguments...};
    LaunchErased(reinterpret_cast<const void*>(kernel), shape, pointers);
  }

  // Keeps the next kernel from starting early, so that it and all after it may read what is queued so far at any time.
  void Fence() { fenced_ = true; }

  // Says that the kernel just launched lets the next start only after its own wait. That one may then do all its work
  // before it waits, if it needs nothing from this one.
  void NoteThatLastWaitsFirst() { last_waits_first_ = true; }
  [[nodiscard]] bool last_waits_first() const { return last_waits_first_; }

 private:
  void LaunchErased(const void* kernel, const LaunchShape& shape, void** arguments);

  int device_;
  Card card_;
  bool fenced_ = true;
  bool last_waits_first_ = false;
  Owned<cudaStream_t> handle_{nullptr, cudaStreamDestroy};
  std::unordered_set<const void*> configured_kernels_;
};

// Each source file is a module, which the driver loads as a whole.
inline std::vector<const void*>& KernelOfEachModule() {
  static std::vector<const void*> kernels;
  return kernels;
}
static __global__ void ModuleMark() {}
[[maybe_unused]] static const void* const kModuleMark =
    KernelOfEachModule().emplace_back(reinterpret_cast<const void*>(ModuleMark));

// Calls `function` with a value of the C++ type that stands for `dtype`.
template <typename Function>
void WithHalfType(DType dtype, const Function& function) {
  dtype == DType::kF16 ? function(__half{}) : function(__nv_bfloat16{});
}

template <typename Function>
void WithType(DType dtype, const Function& function) {
  dtype == DType::kF32 ? function(float{}) : WithHalfType(dtype, function);
}

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_RUNTIME_STREAM_CUH_
