#include "kernels/cuda/cuda_backend.h"
#include "kernels/error.h"

namespace rote {

CudaSurvey SurveyCudaDevices() { return {.problem = "this build has no CUDA support"}; }

std::unique_ptr<Backend> MakeCudaBackend(int /*device*/) {
  throw SystemError("this build has no CUDA support; install the CUDA Toolkit and build again, or use --device cpu");
}

}  // namespace rote
