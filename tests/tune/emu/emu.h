// Runs the CUDA sources on the CPU, with a fiber for each thread. build.py makes /tmp/emu/{rote,cuda_ops_test}.
#pragma once
#include <cuda_runtime.h>
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <math.h>
#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <functional>
#include <span>
#include <vector>
#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __grid_constant__
#define __grid_constant__
#undef __forceinline__
#define __forceinline__ inline
extern uint3 threadIdx, blockIdx;
extern dim3 gridDim, blockDim;
namespace emu {
extern std::byte smem[];
extern std::function<void()> next;
[[noreturn]] void Die(const char*);
void Warp(void* mine, void (*fn)(void** all));
int SyncThreads(int);
std::byte* At(uint32_t address, int bytes);
void Ldmatrix(bool trans, uint32_t&, uint32_t&, uint32_t&, uint32_t&, uint32_t address);
void Mma(int type, float&, float&, float&, float&, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, float, float, float, float);
void Wgmma(int type, int n, float* first, float* last, const uint32_t* a0, const uint32_t* a3, uint64_t desc, int adds, int trans = 0);
void WgCommit(); void WgWait(int);
void CpAsync(uint32_t to, const void* from, int bytes); void CpCommit(); void CpWait(int); void CpArrive(uint32_t);
void BarInit(uint32_t, int); void BarArrive(uint32_t, int bytes = 0); void BarWait(uint32_t, int);
void Bulk(uint32_t to, const void* from, int bytes, uint32_t bar, uint64_t);
void BulkTensor(uint32_t to, const void* map, int x, int y, uint32_t bar, uint64_t);
inline void Prmt(uint32_t& d, uint32_t a, uint32_t b, uint32_t s) { uint64_t v = uint64_t{b} << 32 | a; uint32_t r = 0;
  for (int i = 0; i < 4; ++i) { int k = s >> 4 * i & 15; uint32_t y = v >> 8 * (k & 7) & 255; if (k & 8) y = y & 128 ? 255 : 0; r |= y << 8 * i; } d = r; }
void Fma2(uint32_t& d, uint32_t a, uint32_t b, uint32_t c);
inline void Ex2(float& d, float x) { d = exp2f(x); if (d < 0x1p-126F) d = 0; }
inline void Red(float* p, float v) { *p += v; }
inline void Policy(uint64_t& p) { p = 1; }
template <typename T> struct Shfl { T v; int from; T out; };
template <typename T> T Shuffle(T v, int from) { Shfl<T> s{v, from & 31, v};
  Warp(&s, [](void** all) { for (int i = 0; i < 32; ++i) { auto* m = static_cast<Shfl<T>*>(all[i]); m->out = static_cast<Shfl<T>*>(all[m->from])->v; } }); return s.out; }
}
template <typename T> T __shfl_sync(unsigned, T v, int l) { return emu::Shuffle(v, l); }
template <typename T> T __shfl_xor_sync(unsigned, T v, int d) { return emu::Shuffle(v, (threadIdx.x & 31) ^ d); }
inline int __reduce_add_sync(unsigned, int v) { for (int d = 16; d; d /= 2) v += __shfl_xor_sync(0, v, d); return v; }
inline void __syncwarp() { emu::Warp(nullptr, [](void**) {}); }
inline void __syncthreads() { emu::SyncThreads(0); }
inline int __syncthreads_count(int p) { return emu::SyncThreads(p != 0); }
inline int __syncthreads_or(int p) { return emu::SyncThreads(p != 0) != 0; }
inline void __threadfence() {}
[[noreturn]] inline void __trap() { emu::Die("trap"); }
inline size_t __cvta_generic_to_shared(const void* p) { return static_cast<const std::byte*>(p) - emu::smem + 2048; }
#define __expf expf
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float a) { return 1 / sqrtf(a); }
inline int __ffs(int v) { return __builtin_ffs(v); }
inline unsigned long long __float2ull_rn(float v) { return rintf(v); }
inline uint32_t __float_as_uint(float v) { return std::bit_cast<uint32_t>(v); }
inline float __uint_as_float(uint32_t v) { return std::bit_cast<float>(v); }
inline float __int_as_float(int v) { return std::bit_cast<float>(v); }
template <typename T> T __ldg(const T* p) { return *p; }
template <typename T> T __ldcg(const T* p) { return *p; }
inline uint32_t __vmaxu2(uint32_t a, uint32_t b) { return std::max(a >> 16, b >> 16) << 16 | std::max(a & 0xffff, b & 0xffff); }
template <typename T, typename U> T atomicAdd(T* p, U v) { T o = *p; *p += v; return o; }
template <typename T, typename U> T atomicOr(T* p, U v) { T o = *p; *p |= v; return o; }
template <typename A, typename B> std::common_type_t<A, B> min(A a, B b) { using C = std::common_type_t<A, B>; return C(a) < C(b) ? a : b; }
template <typename A, typename B> std::common_type_t<A, B> max(A a, B b) { using C = std::common_type_t<A, B>; return C(a) > C(b) ? a : b; }
template <typename F> cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* a, F* f) requires std::is_function_v<F> && false;
