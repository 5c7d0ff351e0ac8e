#ifndef ROTE_KERNELS_CUDA_RUNTIME_WARMER_CUH_
#define ROTE_KERNELS_CUDA_RUNTIME_WARMER_CUH_

#include <atomic>
#include <functional>
#include <future>

namespace rote::cuda {

// The driver loads machine code when it is first used, which would cost a job's first steps 0.2 s. This has it loaded
// on another thread while the weights load. Its tasks change no result, so nothing waits for them.
class Warmer {
 public:
  explicit Warmer(int device) : device_(device) {}
  ~Warmer() { Stop(); }

  void Add(std::function<void()> task);
  void AddOwnKernels();
  // Tasks that have not started never will.
  void Stop() { is_stopped_ = true; }

 private:
  int device_;
  std::atomic<bool> is_stopped_ = false;
  std::future<void> last_task_;
};

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_RUNTIME_WARMER_CUH_
