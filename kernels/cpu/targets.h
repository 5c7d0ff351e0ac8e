#ifndef ROTE_KERNELS_CPU_TARGETS_H_
#define ROTE_KERNELS_CPU_TARGETS_H_

// Every op is compiled once per target, so only those that matter are kept: AVX3_DL (AVX-512 with int8 dot products),
// AVX3, AVX2 and SSE2 on x86, and NEON on Arm. Include this before any other Highway header.
#define HWY_DISABLED_TARGETS \
  (HWY_AVX10_2 | HWY_AVX3_SPR | HWY_AVX3_ZEN4 | HWY_SSE4 | HWY_SSSE3 | HWY_ALL_SVE | HWY_NEON_BF16)

#include <hwy/targets.h>

namespace rote::cpu {

// The target that ops dispatch to on this CPU. Better targets have lower bits.
inline const char* ChosenTargetName() {
  const int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  return hwy::TargetName(usable & -usable);
}

}  // namespace rote::cpu

#endif  // ROTE_KERNELS_CPU_TARGETS_H_
