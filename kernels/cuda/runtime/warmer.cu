#include "kernels/cuda/runtime/warmer.cuh"

#include <utility>

#include "kernels/cuda/runtime/stream.cuh"

namespace rote::cuda {

void Warmer::Add(std::function<void()> task) {
  if (is_stopped_) return;
  last_task_ =
      std::async(std::launch::async, [this, earlier = std::move(last_task_), task = std::move(task)]() mutable {
        if (earlier.valid()) std::exchange(earlier, {}).wait();
        if (!is_stopped_ && cudaSetDevice(device_) == cudaSuccess) task();
      });
}

void Warmer::AddOwnKernels() {
  for (const void* kernel : KernelOfEachModule()) {
    Add([kernel] {
      cudaFuncAttributes unused;
      cudaFuncGetAttributes(&unused, kernel);
    });
  }
}

}  // namespace rote::cuda
