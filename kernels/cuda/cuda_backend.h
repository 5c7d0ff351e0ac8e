#ifndef ROTE_KERNELS_CUDA_CUDA_BACKEND_H_
#define ROTE_KERNELS_CUDA_CUDA_BACKEND_H_

#include <memory>
#include <string>
#include <vector>

#include "kernels/backend.h"

// Implemented twice and chosen at link time: with the toolkit, and in no_cuda.cc without it.
namespace rote {

struct CudaDevice {
  std::string name;
  size_t total_bytes = 0;
  std::string problem;  // Why rote cannot use it; empty if it can.
};

struct CudaSurvey {
  std::vector<CudaDevice> devices;
  std::string problem;  // Why there are none.
};

CudaSurvey SurveyCudaDevices();

// Throws SystemError if that device is absent or unusable. Use the back end on the thread that made it.
std::unique_ptr<Backend> MakeCudaBackend(int device);

}  // namespace rote

#endif  // ROTE_KERNELS_CUDA_CUDA_BACKEND_H_
