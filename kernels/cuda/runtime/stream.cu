#include <algorithm>
#include <cstdlib>
#include <string>

#include "kernels/cuda/runtime/stream.cuh"
#include "kernels/error.h"

namespace rote::cuda {
namespace {

__global__ void VersionProbe() {}

// The architecture that the running kernels were compiled for, as 90 for sm_90.
int CompiledArchitecture(int device) {
  cudaFuncAttributes probe{};
  const cudaError_t status = cudaFuncGetAttributes(&probe, VersionProbe);
  if (status == cudaSuccess) return probe.ptxVersion;
  cudaDeviceProp properties{};
  Check(cudaGetDeviceProperties(&properties, device), "asking the device");
  const std::string card =
      std::string(properties.name) + " (sm_" + std::to_string(10 * properties.major + properties.minor) + ")";
  if (status == cudaErrorNoKernelImageForDevice) {
    throw SystemError("this rote has no code for the " + card + "; build it on this machine, or pass --device cpu");
  }
  if (status == cudaErrorUnsupportedPtxVersion || status == cudaErrorInvalidPtx ||
      status == cudaErrorJitCompilerNotFound) {
    throw SystemError("the NVIDIA driver cannot compile rote's code for the " + card + "; update it to CUDA " +
                      std::to_string(CUDART_VERSION / 1000) + "." + std::to_string(CUDART_VERSION % 1000 / 10) +
                      ", or pass --device cpu");
  }
  Check(status, "loading the kernels");
  return 0;
}

Card DescribeCard(int device) {
  Card card;
  Check(cudaDeviceGetAttribute(&card.multiprocessors, cudaDevAttrMultiProcessorCount, device), "asking the device");
  Check(cudaDeviceGetAttribute(&card.max_shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
        "asking the device");
  int architecture = CompiledArchitecture(device);
  if (const char* variable = std::getenv("ROTE_CUDA_ARCH"); variable != nullptr && *variable != 0) {
    const std::string limit = variable;
    if (limit != "80" && limit != "89" && limit != "100")
      throw InputError("ROTE_CUDA_ARCH is \"" + limit + "\"; expected 80, 89 or 100");
    card.limit = "as sm_" + limit;
    if (architecture == 90 || std::stoi(limit) < architecture) architecture = std::stoi(limit);
    card.max_shared_bytes = std::min(card.max_shared_bytes, (limit == "80" ? 163 : limit == "89" ? 99 : 227) << 10);
  }
  card.is_hopper = architecture == 90;
  card.starts_early = architecture >= 90 && CUDART_VERSION >= 12030;  // Earlier graphs cannot record it.
  card.has_fp8 = card.is_hopper || (architecture >= 89 && CUDART_VERSION >= 12040);
  return card;
}

}  // namespace

void Check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  const std::string message = std::string("CUDA failed while ") + doing + ": " + cudaGetErrorString(status);
  if (status == cudaErrorMemoryAllocation) throw OutOfMemoryError(message);
  throw SystemError(message);
}

Stream::Stream(int device) : device_(device) {
  Check(cudaSetDevice(device), "opening the device");
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  handle_.reset(stream);
  card_ = DescribeCard(device);
}

void Stream::LaunchErased(const void* kernel, const LaunchShape& shape, void** arguments) {
  if (shape.shared_bytes > 0 && configured_kernels_.insert(kernel).second) {
    cudaFuncAttributes attributes{};
    Check(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
    Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               card_.max_shared_bytes - static_cast<int>(attributes.sharedSizeBytes)),
          "configuring a kernel");
    // Kernels can share a multiprocessor only if they divide its cache alike.
    Check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared),
          "configuring a kernel");
  }
  cudaLaunchAttribute attributes[2] = {};
  unsigned count = 0;
  if (card_.starts_early && !fenced_) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster_blocks > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(shape.cluster_blocks), 1, 1};
  }
  const cudaLaunchConfig_t config{.gridDim = shape.grid,
                                  .blockDim = dim3(shape.threads),
                                  .dynamicSmemBytes = shape.shared_bytes,
                                  .stream = handle(),
                                  .attrs = attributes,
                                  .numAttrs = count};
  fenced_ = last_waits_first_ = false;
  Check(cudaLaunchKernelExC(&config, kernel, arguments), "launching a kernel");
}

}  // namespace rote::cuda
