#include <cstdlib>

#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/linear/cublas.cuh"

namespace rote {
namespace {

// The driver sets up eight queues to the card by default, and a back end uses one. This runs before any thread starts.
[[maybe_unused]] const int kAsksForOneQueue = setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", /*overwrite=*/0);

std::string DriverProblem(cudaError_t status) {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) return "no NVIDIA driver is installed";
  if (status == cudaErrorInsufficientDriver) {
    return "the NVIDIA driver is too old for CUDA " + std::to_string(CUDART_VERSION / 1000);
  }
  return cudaGetErrorString(status);
}

}  // namespace

CudaSurvey SurveyCudaDevices() {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    return {.problem = DriverProblem(status)};
  }
  const std::string cublas_problem = cuda::CublasProblem();
  CudaSurvey survey;
  for (int device = 0; device < count; ++device) {
    cudaDeviceProp properties{};
    cuda::Check(cudaGetDeviceProperties(&properties, device), "asking the device");
    survey.devices.push_back(
        {.name = properties.name,
         .total_bytes = properties.totalGlobalMem,
         .problem = properties.major < 8 ? "it is older than Ampere (compute capability 8.0)" : cublas_problem});
  }
  return survey;
}

}  // namespace rote
