#ifndef ROTE_KERNELS_CPU_MACHINE_H_
#define ROTE_KERNELS_CPU_MACHINE_H_

#include <cstddef>
#include <span>
#include <string>
#include <vector>

// What Linux lets this process use. `root` is the folder that holds proc/ and sys/.
namespace rote::cpu {

// The logical CPUs of the affinity mask.
std::vector<int> AllowedCpus();

// The physical cores under `cpus`, or the cgroup's quota, rounded up, if that is less. At least 1.
int UsableCores(std::span<const int> cpus, const std::string& root = "");

struct HostMemory {
  size_t total_bytes = 0;
  size_t available_bytes = 0;  // Cached files count as available, mapped weights included.
};

HostMemory UsableMemory(const std::string& root = "");

}  // namespace rote::cpu

#endif  // ROTE_KERNELS_CPU_MACHINE_H_
