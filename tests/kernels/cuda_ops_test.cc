#include "kernels/cuda/cuda_backend.h"
#include "tests/kernels/harness.h"

namespace rote::test {

std::unique_ptr<Backend> MakeTestBackend() {
  const CudaSurvey survey = SurveyCudaDevices();
  for (size_t device = 0; device < survey.devices.size(); ++device) {
    if (survey.devices[device].problem.empty()) return MakeCudaBackend(static_cast<int>(device));
  }
  return nullptr;
}

}  // namespace rote::test
