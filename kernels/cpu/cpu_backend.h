#ifndef ROTE_KERNELS_CPU_CPU_BACKEND_H_
#define ROTE_KERNELS_CPU_CPU_BACKEND_H_

#include <memory>

#include "kernels/backend.h"

namespace rote {

// `threads` 0 takes the physical cores that this process may use. Results do not depend on it.
std::unique_ptr<Backend> MakeCpuBackend(int threads);

}  // namespace rote

#endif  // ROTE_KERNELS_CPU_CPU_BACKEND_H_
