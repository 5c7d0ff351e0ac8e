#include "emu.h"
#include <sys/mman.h>
#include <deque>
#include <map>
#include <mutex>
#include <random>
uint3 threadIdx, blockIdx; dim3 gridDim, blockDim;
extern "C" void emu_switch(void** save, void* to);
asm(".globl emu_switch\nemu_switch: push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15; mov %rsp,(%rdi); mov %rsi,%rsp; pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
namespace emu {
alignas(1024) std::byte smem[228 << 10];
std::function<void()> next;
size_t smem_bytes; std::minstd_rand rng(1);
int Env(const char* n, int d) { const char* t = getenv(n); return t && *t ? atoi(t) : d; }
void Die(const char* why) { fprintf(stderr, "EMU: %s (block %d of %d, thread %d of %d, smem %zu)\n", why, blockIdx.x, gridDim.x, threadIdx.x, blockDim.x, smem_bytes); abort(); }
struct Cp { std::byte* to; const void* from; int bytes; int group; };
struct Wg { int type, n; float* sums; const uint32_t* a; uint64_t desc; int adds, trans, group; };
struct Fiber { void* sp; bool done; const volatile uint32_t* watch; uint32_t seen; std::vector<Cp> cps; int cp_group; std::vector<Wg> wgs; int wg_group; };
struct WarpState { void* slots[32]; int count; uint32_t gen; };
Fiber fibers[1024]; WarpState warps[32]; Fiber* cur; void* main_sp; const std::function<void()>* body;
int live, sync_count, sync_sum, sync_result; uint32_t sync_gen;
std::deque<std::function<void()>> flying;
void WaitChange(const uint32_t* p, uint32_t v) { Fiber* me = cur; while (*static_cast<const volatile uint32_t*>(p) == v) { me->watch = p; me->seen = v; emu_switch(&me->sp, main_sp); } me->watch = nullptr; }
void Warp(void* mine, void (*fn)(void**)) { WarpState& w = warps[threadIdx.x / 32]; w.slots[threadIdx.x % 32] = mine;
  if (++w.count == 32) { fn(w.slots); w.count = 0; ++w.gen; } else WaitChange(&w.gen, w.gen); }
void Release() { sync_result = sync_sum; sync_sum = sync_count = 0; ++sync_gen; }
int SyncThreads(int p) { sync_sum += p; if (++sync_count == live) Release(); else WaitChange(&sync_gen, sync_gen); return sync_result; }
void Entry() { (*body)(); if (!cur->wgs.empty()) Die("exit with wgmma"); cur->done = true; if (--live == sync_count && live > 0) Release(); emu_switch(&cur->sp, main_sp); }
std::byte* At(uint32_t a, int bytes) { if (a < 2048 || a - 2048 + size_t(bytes) > smem_bytes) Die("shared access out of range"); if (a % 16) Die("misaligned shared"); return smem + a - 2048; }
struct Bar { int expected, pending; long tx; uint32_t phase; };
std::map<uint32_t, Bar> bars;
void Settle(Bar& b) { if (b.pending < 0) Die("too many arrivals"); if (b.pending == 0 && b.tx == 0) b.pending = b.expected, ++b.phase; }
void BarInit(uint32_t a, int n) { bars[a] = {n, n, 0, 0}; }
void BarArrive(uint32_t a, int bytes) { Bar& b = bars.at(a); b.tx += bytes; if (b.tx >= 1 << 20) Die("tx"); --b.pending; Settle(b); }
void BarWait(uint32_t a, int parity) { Bar& b = bars.at(a); while (int(b.phase & 1) == parity) WaitChange(&b.phase, b.phase); }
void Land(const Cp& c) { memset(c.to, 0, 16); memcpy(c.to, c.from, c.bytes); }
void CpAsync(uint32_t to, const void* from, int bytes) { if (uintptr_t(from) % 16) Die("misaligned cp.async"); std::byte* p = At(to, 16); memset(p, 255, 16); cur->cps.push_back({p, from, bytes, cur->cp_group}); }
void CpCommit() { ++cur->cp_group; }
void CpWait(int n) { std::erase_if(cur->cps, [&](const Cp& c) { if (c.group >= cur->cp_group - n) return false; Land(c); return true; }); }
void CpArrive(uint32_t a) { flying.push_back([a, cps = std::move(cur->cps)] { for (auto& c : cps) Land(c); BarArrive(a); }); cur->cps.clear(); }
void Done(uint32_t bar, int bytes) { Bar& b = bars.at(bar); b.tx -= bytes; Settle(b); }
void Bulk(uint32_t to, const void* from, int bytes, uint32_t bar, uint64_t) { if (bytes % 16 || uintptr_t(from) % 16) Die("misaligned bulk"); std::byte* p = At(to, bytes); memset(p, 255, bytes); flying.push_back([=] { memcpy(p, from, bytes); Done(bar, bytes); }); }
struct Map { uint64_t magic; const std::byte* data; long cols, rows, stride, box; };
uint32_t Swizzle(uint32_t a) { return a ^ (a >> 7 & 7) << 4; }
void BulkTensor(uint32_t to, const void* map, int x, int y, uint32_t bar, uint64_t) { Map m; memcpy(&m, map, sizeof m); if (m.magic != 77) Die("bad map"); if (to % 1024 || uintptr_t(map) % 64) Die("misaligned panel"); memset(At(to, m.box * 128), 255, m.box * 128);
  flying.push_back([=] { for (int r = 0; r < m.box; ++r) for (int c = 0; c < 128; c += 16) { std::byte* p = At(Swizzle(to + r * 128 + c), 16); if (y + r < m.rows && x + c < m.cols) memcpy(p, m.data + (y + r) * m.stride + x + c, 16); else memset(p, 0, 16); } Done(bar, m.box * 128); }); }
CUresult Encode(CUtensorMap* map, CUtensorMapDataType, cuuint32_t, void* data, const cuuint64_t* dim, const cuuint64_t* str, const cuuint32_t* box, const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  if (uintptr_t(map) % 64 || uintptr_t(data) % 16 || str[0] % 16 || box[1] > 256 || !dim[0] || !dim[1]) return CUDA_ERROR_INVALID_VALUE;
  Map m{77, static_cast<std::byte*>(data), long(dim[0]), long(dim[1]), long(str[0]), box[1]}; memcpy(map, &m, sizeof m); return CUDA_SUCCESS; }
struct Ld { uint32_t address; bool trans; uint32_t out[4]; };
void Ldmatrix(bool trans, uint32_t& a, uint32_t& b, uint32_t& c, uint32_t& d, uint32_t address) { Ld me{address, trans};
  Warp(&me, [](void** all) { auto L = reinterpret_cast<Ld**>(all); for (int m = 0; m < 4; ++m) { uint16_t e[8][8]; for (int r = 0; r < 8; ++r) memcpy(e[r], At(L[m * 8 + r]->address, 16), 16);
    for (int l = 0; l < 32; ++l) { int g = l / 4, t = l % 4 * 2; L[l]->out[m] = L[0]->trans ? e[t][g] | uint32_t(e[t + 1][g]) << 16 : e[g][t] | uint32_t(e[g][t + 1]) << 16; } } });
  a = me.out[0], b = me.out[1], c = me.out[2], d = me.out[3]; }
// Types: 0 bf16, 1 f16, 2 e4m3, 3 f32.
const std::vector<float> halves = [] { std::vector<float> t(65536); for (int i = 0; i < 65536; ++i) t[i] = __half2float(__ushort_as_half(i)); return t; }();
const std::vector<float> eights = [] { std::vector<float> t(256); for (int i = 0; i < 256; ++i) { __nv_fp8_e4m3 v; v.__x = i; t[i] = float(v); } return t; }();
inline double Elem(int type, const void* p, size_t i) { if (type == 2) return eights[static_cast<const uint8_t*>(p)[i]]; if (type == 3) return static_cast<const float*>(p)[i]; uint16_t v = static_cast<const uint16_t*>(p)[i]; return type ? halves[v] : __uint_as_float(uint32_t(v) << 16); }
inline float Dot(float sum, const double* a, const double* b, int k) { double s[4] = {}; for (int i = 0; i < k; i += 4) for (int j = 0; j < 4; ++j) s[j] += a[i + j] * b[i + j]; return float(sum + ((s[0] + s[1]) + (s[2] + s[3]))); }
void Spread(int type, double (*A)[32], int l, const uint32_t* a) { int e = type == 2 ? 4 : 2; for (int r = 0; r < 4; ++r) for (int i = 0; i < e; ++i) A[l / 4 + r % 2 * 8][r / 2 * 4 * e + l % 4 * e + i] = Elem(type, a + r, i); }
struct Mm { int type; uint32_t a[4], b[2]; float c[4]; };
void Mma(int type, float& d0, float& d1, float& d2, float& d3, uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1, float c0, float c1, float c2, float c3) { Mm me{type, {a0, a1, a2, a3}, {b0, b1}, {c0, c1, c2, c3}};
  Warp(&me, [](void** all) { auto L = reinterpret_cast<Mm**>(all); int type = L[0]->type, e = type == 2 ? 4 : 2; double A[16][32], B[8][32];
    for (int l = 0; l < 32; ++l) { Spread(type, A, l, L[l]->a); for (int r = 0; r < 2; ++r) for (int i = 0; i < e; ++i) B[l / 4][r * 4 * e + l % 4 * e + i] = Elem(type, L[l]->b + r, i); }
    for (int l = 0; l < 32; ++l) for (int i = 0; i < 4; ++i) L[l]->c[i] = Dot(L[l]->c[i], A[l / 4 + i / 2 * 8], B[l % 4 * 2 + i % 2], 8 * e); });
  d0 = me.c[0], d1 = me.c[1], d2 = me.c[2], d3 = me.c[3]; }
void Wgmma(int type, int n, float* first, float* last, const uint32_t* a0, const uint32_t* a3, uint64_t desc, int adds, int trans) { if (last - first != n / 2 - 1 || a3 - a0 != 3) Die("wgmma operands"); if (blockDim.x % 128) Die("partial warpgroup"); cur->wgs.push_back({type, n, first, a0, desc, adds, trans, cur->wg_group}); }
void WgCommit() { ++cur->wg_group; }
void WgWait(int n) { Fiber* me = cur; std::pair<Fiber*, int> arg{me, n};
  Warp(&arg, [](void** all) { auto L = reinterpret_cast<std::pair<Fiber*, int>**>(all); Fiber* f = L[0]->first; size_t k = 0;
    for (; k < f->wgs.size() && f->wgs[k].group < f->wg_group - L[0]->second; ++k) { const Wg& w = f->wgs[k]; int K = w.type == 2 ? 32 : 16; double A[16][32]; static double B[256][32];
      for (int l = 0; l < 32; ++l) { if (L[l]->first->wgs.at(k).desc != w.desc) Die("descriptors differ"); Spread(w.type, A, l, L[l]->first->wgs[k].a); }
      uint32_t start = (w.desc & 0x3fff) * 16, lbo = (w.desc >> 16 & 0x3fff) * 16, sbo = (w.desc >> 32 & 0x3fff) * 16;
      for (int j = 0; j < w.n; ++j) if (w.trans) for (int i = 0; i < 16; ++i) B[j][i] = Elem(w.type, At(Swizzle(start + i / 8 * sbo + i % 8 * 128 + j / 8 * 16), 16), j % 8);
        else for (int h = 0; h < 2; ++h) { const std::byte* p = At(w.desc >> 62 ? Swizzle(start + j / 8 * sbo + j % 8 * 128 + h * 16) : start + j / 8 * sbo + j % 8 * 16 + h * lbo, 16); for (int i = 0; i < K / 2; ++i) B[j][h * K / 2 + i] = Elem(w.type, p, i); }
      for (int l = 0; l < 32; ++l) { float* s = L[l]->first->wgs[k].sums; for (int i = 0; i < w.n / 2; ++i) s[i] = Dot(w.adds ? s[i] : 0, A[l / 4 + i % 4 / 2 * 8], B[i / 4 * 8 + l % 4 * 2 + i % 2], K); } }
    for (int l = 0; l < 32; ++l) L[l]->first->wgs.erase(L[l]->first->wgs.begin(), L[l]->first->wgs.begin() + k); }); }
void Fma2(uint32_t& d, uint32_t a, uint32_t b, uint32_t c) { uint32_t r = 0; for (int i = 0; i < 2; ++i) { double v = Elem(0, &a, i) * Elem(0, &b, i) + Elem(0, &c, i); float f = float(v); uint32_t u = __float_as_uint(f);
  if (f != f) u = 0x7fff0000; else { if (double(f) != v) u = (fabs(double(f)) > fabs(v) ? u - 1 : u) | 1; u += 0x7fff + (u >> 16 & 1); } r |= u >> 16 << 16 * i; } d = r; }
void Run(const std::function<void()>& f, dim3 grid, dim3 block, size_t bytes) {
  constexpr size_t kStack = 96 << 10; static char* stacks = static_cast<char*>(mmap(0, 1024 * kStack, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  body = &f; gridDim = grid; blockDim = block; smem_bytes = bytes; const int n = block.x;
  for (unsigned z = 0; z < grid.z; ++z) for (unsigned y = 0; y < grid.y; ++y) for (unsigned x = 0; x < grid.x; ++x) {
    blockIdx = {x, y, z}; live = n; sync_count = sync_sum = 0; bars.clear(); memset(smem, 255, bytes); memset(warps, 0, sizeof warps);
    for (int t = 0; t < n; ++t) { void** top = reinterpret_cast<void**>(stacks + (t + 1) * kStack - t % 64 * 64) - 2; *top = reinterpret_cast<void*>(Entry); Fiber& b = fibers[t]; b.sp = top - 6; b.done = false; b.watch = nullptr; b.cps.clear(); }
    while (live > 0) { bool progress = false; const int W = (n + 31) / 32, off = rng() % W;
      for (int i = 0; i < W; ++i) for (bool again = true; again;) { again = false; const int w = (i + off) % W;
        for (int t = w * 32; t < std::min(n, w * 32 + 32); ++t) { Fiber& b = fibers[t]; if (b.done || (b.watch && *b.watch == b.seen)) continue; cur = &b; threadIdx = {unsigned(t), 0, 0}; emu_switch(&main_sp, b.sp); again = progress = true; } }
      if (progress) continue;
      if (flying.empty()) Die("deadlock");
      for (size_t k = 1 + rng() % flying.size(); k > 0; --k) { flying.front()(); flying.pop_front(); } }
    if (!flying.empty()) Die("block ended with copies in flight"); } }
using Graph = std::vector<std::function<void()>>; Graph* capture;
void Queue(std::function<void()> f) { if (capture) capture->push_back(f); else f(); }
int MaxSmem() { int a = Env("ROTE_CUDA_ARCH", 90); return (a == 89 ? 99 : a == 80 ? 163 : 227) << 10; }
}
using namespace emu;
#define OK return cudaSuccess
extern "C" {
cudaError_t cudaDeviceGetAttribute(int* v, cudaDeviceAttr a, int) { *v = a == cudaDevAttrMultiProcessorCount ? Env("EMU_SMS", 132) : 227 << 10; OK; }
cudaError_t cudaDriverGetVersion(int* v) { *v = 13000; OK; }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* e, unsigned) { *e = cudaEvent_t(1); OK; }
cudaError_t cudaEventCreate(cudaEvent_t* e) { *e = cudaEvent_t(1); OK; }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { OK; }
cudaError_t cudaEventSynchronize(cudaEvent_t) { OK; }
cudaError_t cudaEventDestroy(cudaEvent_t) { OK; }
std::map<void*, std::pair<char*, size_t>> blocks;
cudaError_t cudaMalloc(void** p, size_t n) { n = (n + 255) / 256 * 256; size_t whole = (n + 4095) / 4096 * 4096; char* m = static_cast<char*>(mmap(0, whole + 4096, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)); mprotect(m + whole, 4096, 0); *p = m + whole - n; if (n < 8 << 20) memset(*p, 255, n); blocks[*p] = {m, whole + 4096}; OK; }
cudaError_t cudaFree(void* p) { munmap(blocks[p].first, blocks[p].second); OK; }
cudaError_t cudaMallocHost(void** p, size_t n) { *p = aligned_alloc(4096, n); OK; }
cudaError_t cudaFreeHost(void* p) { free(p); OK; }
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* a, const void*) { *a = {}; a->ptxVersion = 90; a->sharedSizeBytes = 1024; OK; }
cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { OK; }
cudaError_t cudaGetDeviceCount(int* n) { *n = 1; OK; }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* p, int) { *p = {}; strcpy(p->name, "emulator"); p->major = 9; p->totalGlobalMem = 4ul << 30; OK; }
cudaError_t cudaGetDriverEntryPointByVersion(const char*, void** f, unsigned, unsigned long long, cudaDriverEntryPointQueryResult*) { *f = reinterpret_cast<void*>(Encode); OK; }
const char* cudaGetErrorString(cudaError_t) { return "emulated error"; }
cudaError_t cudaGraphDestroy(cudaGraph_t) { OK; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) { OK; }
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* e, cudaGraph_t g, unsigned long long) { *e = cudaGraphExec_t(g); OK; }
cudaError_t cudaGraphLaunch(cudaGraphExec_t e, cudaStream_t) { for (auto& f : *reinterpret_cast<Graph*>(e)) f(); OK; }
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* c, const void*, void**) { if (c->dynamicSmemBytes + 1024 > size_t(MaxSmem()) || !c->gridDim.x || !c->gridDim.y || c->gridDim.y > 65535) return cudaErrorInvalidValue; Queue([f = next, g = c->gridDim, b = c->blockDim, s = c->dynamicSmemBytes] { Run(f, g, b, s); }); OK; }
cudaError_t cudaMemGetInfo(size_t* f, size_t* t) { *f = *t = 4ul << 30; OK; }
cudaError_t cudaMemcpyAsync(void* d, const void* s, size_t n, cudaMemcpyKind, cudaStream_t) { Queue([=] { memmove(d, s, n); }); OK; }
cudaError_t cudaMemsetAsync(void* d, int v, size_t n, cudaStream_t) { Queue([=] { memset(d, v, n); }); OK; }
cudaError_t cudaSetDevice(int) { OK; }
cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) { capture = new Graph; OK; }
cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* g) { *g = cudaGraph_t(capture); capture = nullptr; OK; }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* s, unsigned) { *s = cudaStream_t(1); OK; }
cudaError_t cudaStreamDestroy(cudaStream_t) { OK; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { OK; }
}
#include <cublasLt.h>
#include <string>
namespace fake {
struct Layout { int type; long rows, cols, batches, stride; };
struct Desc { int trans; const float *a, *b; };
int Zero() { return 0; }
size_t Version() { return 130000; }
int Create(void** h) { *h = h; return 0; }
int Config(void*, int, int* out, size_t, size_t*) { *out = 1; return 0; }
int Heuristic(void*, void*, void*, void*, void*, void*, void*, int, void*, int* n) { *n = 1; return 0; }
int DescInit(Desc* d) { *d = {}; return 0; }
int DescSet(Desc* d, int k, const void* v) { if (k == CUBLASLT_MATMUL_DESC_TRANSA) d->trans = 1; if (k == CUBLASLT_MATMUL_DESC_A_SCALE_POINTER) memcpy(&d->a, v, 8); if (k == CUBLASLT_MATMUL_DESC_B_SCALE_POINTER) memcpy(&d->b, v, 8); return 0; }
int LayoutInit(Layout* l, size_t, cudaDataType t, long r, long c) { *l = {t == CUDA_R_16BF ? 0 : t == CUDA_R_16F ? 1 : t == CUDA_R_32F ? 3 : 2, r, c, 1, 0}; return 0; }
int LayoutSet(Layout* l, int k, const void* v) { if (k == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) l->batches = *static_cast<const int*>(v); else memcpy(&l->stride, v, 8); return 0; }
int Matmul(void*, Desc* dp, float*, void* A, Layout* ap, void* B, Layout* bp, float* betap, void*, void*, void* D, Layout* op) {
  Queue([=, d = *dp, a = *ap, b = *bp, o = *op, beta = *betap] { const long K = b.rows, M = o.rows, N = o.cols, P = (K + 31) / 32 * 32; const int step = a.type == 2 ? 32 : 16; std::vector<double> x(N * P), w(P);
    for (long z = 0; z < o.batches; ++z) { for (long n = 0; n < N; ++n) for (long k = 0; k < K; ++k) x[n * P + k] = Elem(b.type, B, z * b.stride + n * K + k);
      for (long m = 0; m < M; ++m) { for (long k = 0; k < K; ++k) w[k] = Elem(a.type, A, z * a.stride + (d.trans ? m * K + k : k * M + m));
        for (long n = 0; n < N; ++n) { float s = 0; for (long k = 0; k < K; k += step) s = Dot(s, &w[k], &x[n * P + k], step); if (d.a) s = s * d.a[m] * d.b[n];
          const long i = z * o.stride + n * M + m; if (beta) s += float(Elem(o.type, D, i));
          if (o.type == 3) static_cast<float*>(D)[i] = s; else if (o.type == 1) static_cast<__half*>(D)[i] = __float2half_rn(s); else static_cast<__nv_bfloat16*>(D)[i] = __float2bfloat16_rn(s); } } } });
  return 0; }
}
extern "C" void* emu_dlopen(const char*, int) { return smem; }
extern "C" void* emu_dlsym(void*, const char* name) { using namespace fake;
  const std::map<std::string, void*> m = {{"GetVersion", (void*)Version}, {"Create", (void*)Create}, {"Matmul", (void*)Matmul}, {"MatmulAlgoConfigGetAttribute", (void*)Config}, {"MatmulAlgoGetHeuristic", (void*)Heuristic}, {"MatmulDescInit_internal", (void*)DescInit}, {"MatmulDescSetAttribute", (void*)DescSet}, {"MatrixLayoutInit_internal", (void*)LayoutInit}, {"MatrixLayoutSetAttribute", (void*)LayoutSet}};
  return m.contains(name + 8) ? m.at(name + 8) : (void*)Zero; }
