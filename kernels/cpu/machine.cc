#include "kernels/cpu/machine.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <fstream>
#include <optional>
#include <set>
#include <sstream>

namespace rote::cpu {
namespace {

// The positive number that follows `key` at the start of a line. Cgroups spell "no limit" as "max" or -1.
std::optional<int64_t> ReadNumber(const std::string& path, const std::string& key = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    int64_t number = 0;
    if (line.starts_with(key) && std::istringstream(line.substr(key.size())) >> number && number > 0) return number;
  }
  return std::nullopt;
}

// The folders of this process's cgroup and of all its ancestors, whose limits apply too, in versions 1 and 2.
std::vector<std::string> CgroupFolders(const std::string& root, const std::string& controller) {
  std::vector<std::string> folders;
  std::ifstream file(root + "/proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path)) {
    std::string mount = root + "/sys/fs/cgroup";
    if (!controllers.empty()) {
      if (("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
      mount += "/" + controller;
    }
    for (path += '/'; path.starts_with('/'); path.erase(path.rfind('/', path.size() - 2) + 1)) {
      folders.push_back(mount + path);
      if (path == "/") break;
    }
  }
  return folders;
}

}  // namespace

std::vector<int> AllowedCpus() {
  std::array<cpu_set_t, 8> mask{};  // One cpu_set_t ends at 1,024 CPUs.
  if (sched_getaffinity(0, sizeof(mask), mask.data()) != 0) return {};
  std::vector<int> cpus;
  for (size_t cpu = 0; cpu < 8 * sizeof(mask); ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof(mask), mask.data())) cpus.push_back(static_cast<int>(cpu));
  }
  return cpus;
}

int UsableCores(std::span<const int> cpus, const std::string& root) {
  std::set<std::string> sibling_lists;
  for (const int cpu : cpus) {
    std::string siblings = std::to_string(cpu);
    std::ifstream(root + "/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list") >>
        siblings;
    sibling_lists.insert(siblings);
  }
  auto cores = static_cast<int64_t>(sibling_lists.size());
  for (const std::string& folder : CgroupFolders(root, "cpu")) {
    int64_t quota = 0;
    int64_t period = 0;
    if (!(std::ifstream(folder + "cpu.max") >> quota >> period)) {
      quota = ReadNumber(folder + "cpu.cfs_quota_us").value_or(0);
      period = ReadNumber(folder + "cpu.cfs_period_us").value_or(0);
    }
    if (quota > 0 && period > 0) cores = std::min(cores, (quota + period - 1) / period);
  }
  return std::max(static_cast<int>(cores), 1);
}

HostMemory UsableMemory(const std::string& root) {
  const std::string meminfo = root + "/proc/meminfo";
  const int64_t installed_kib = sysconf(_SC_PHYS_PAGES) * (sysconf(_SC_PAGESIZE) / 1024);
  int64_t total = ReadNumber(meminfo, "MemTotal:").value_or(installed_kib) * 1024;
  int64_t available = ReadNumber(meminfo, "MemAvailable:").value_or(total / 1024) * 1024;

  struct CgroupNames {
    const char* limit;
    const char* usage;
    std::string stat_prefix;
  };
  for (const std::string& folder : CgroupFolders(root, "memory")) {
    for (const CgroupNames& names : {CgroupNames{"memory.max", "memory.current", ""},
                                     CgroupNames{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"}}) {
      const std::optional<int64_t> limit = ReadNumber(folder + names.limit);
      if (!limit) continue;
      int64_t used = ReadNumber(folder + names.usage).value_or(0);
      for (const char* cached : {"active_file ", "inactive_file "}) {
        used -= ReadNumber(folder + "memory.stat", names.stat_prefix + cached).value_or(0);
      }
      total = std::min(total, *limit);
      available = std::min(available, *limit - std::clamp<int64_t>(used, 0, *limit));
    }
  }
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    const auto mapped = static_cast<rlim_t>(ReadNumber(root + "/proc/self/status", "VmSize:").value_or(0)) * 1024;
    available = static_cast<int64_t>(std::min<rlim_t>(available, limit.rlim_cur - std::min(mapped, limit.rlim_cur)));
  }
  return {.total_bytes = static_cast<size_t>(total), .available_bytes = static_cast<size_t>(available)};
}

}  // namespace rote::cpu
