// tune FORMAT t|s ROWS...: times whole layers, or with s searches the TUNE_ variables of pipelined.cu.
#include <unistd.h>
#include <chrono>
#include <csignal>
#include <cstring>
#include <map>
#include <fmt/format.h>
#include "kernels/cuda/cuda_backend.h"
#include "tests/tune/harness.h"
#include "tests/tune/random_matrix.h"
using namespace rote; using namespace rote::test;
static char doing[512];
double Now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }
int main(int argc, char** argv) {
  setvbuf(stdout, nullptr, _IOLBF, 0);
  signal(SIGALRM, [](int) { printf("HUNG %s\n", doing); _exit(9); });
  const std::string fname = argv[1]; const bool search = argv[2][0] == 's';
  const std::string model = getenv("MODEL") ? getenv("MODEL") : "8b";
  int hidden = 4096, ffn = 14336, L = 4; HeadShape heads{32, 8, 128};
  if (model == "1b") hidden = 2048, ffn = 8192, heads = {32, 8, 64}, L = 8;
  if (model == "135m") hidden = 576, ffn = 1536, heads = {9, 3, 64}, L = 30;
  const std::map<std::string, Format> formats = {{"q4", DType::kQ4_K}, {"q6", DType::kQ6_K}, {"q8", DType::kQ8_0}, {"fp8", DType::kFp8}, {"fp8b", {DType::kFp8, 128}}, {"bf16", DType::kBF16}, {"int4", {DType::kInt4, 128, true}}, {"iq4", DType::kIQ4_XS}, {"q40", DType::kQ4_0}, {"q5", DType::kQ5_K}};
  const Format format = formats.at(fname);
  const auto owner = MakeCudaBackend(0); Backend& b = *owner;
  const DType T = DType::kBF16;
  const int outs[4] = {heads.qkv_width(), hidden, 2 * ffn, hidden}, ins[4] = {hidden, heads.query_width(), hidden, ffn};
  std::vector<std::unique_ptr<Weight>> w[4];
  for (int m = 0; m < 4; ++m) {
    const HostMatrix part = RandomMatrix(format, model == "135m" ? 192 : 512, ins[m], m);
    const std::vector<HostMatrix> parts(outs[m] / part.rows, part);
    for (int l = 0; l < L; ++l) w[m].push_back(b.PrepareWeight(parts, T, WeightUse::kProducts));
  }
  Reserve(b, {.activations = T, .rows = 4096, .generated_rows = 1024, .sampled_rows = 128, .hidden = hidden, .ffn = ffn, .vocab = 128, .heads = heads, .quantised = true});
  const Buffer scale = ToDevice(b, std::vector<float>(hidden, 1)), cs = ToDevice(b, std::vector<float>(4096 * heads.head_dim, 0.7F));
  const NormWeights norm{scale.data<float>(), 1e-5F};
  int64_t key = 0;
  for (int a = 3; a < argc; ++a) try {
    const int rows = atoi(argv[a]); const bool gen = rows <= 256;
    const PageLayout layout(gen ? std::vector<int>(rows, 272) : std::vector<int>{rows});
    StepPlan plan; if (gen) for (int i = 0; i < rows; ++i) plan.generated.push_back({i, 255, 1}); else plan.prompts.push_back({0, 0, rows});
    const DeviceStep step(b, layout, plan);
    const size_t cb = size_t{2} * layout.SlotCount(heads) * heads.head_dim;
    const Buffer cache = ToDevice(b, std::vector<char>(2 * cb));
    const PagedKv kv{cache.data(), cache.data<char>() + cb, heads};
    const DeviceTable start(b, DType::kF32, RandomTable(rows, hidden, 1)), stream(b, DType::kF32, rows, hidden), q(b, T, rows, heads.query_width()), att(b, T, rows, heads.query_width()), g(b, T, rows, ffn);
    uint64_t hash = 0;
    const auto time = [&](int mask, bool check) {
      alarm(10);
      const int laps = rows <= 64 && L < 30 ? 4 : 1;
      const std::function<void()> ops = [&] {
        Residual r{.stream = stream.matrix(), .generated_rows = gen ? rows : 0};
        for (int i = 0; i < L * laps; ++i) { const int l = i % L;
          if (mask & 1) b.NormQkvRopeStore(r, norm, {w[0][l].get()}, {cs.data<float>()}, step.view(), kv, q.matrix());
          if (mask & 16) b.PagedAttention(q.matrix(), kv, {0.08F}, step.view(), att.matrix());
          if (mask & 2) r.addend = nullptr, b.LinearAdd(att.matrix(), {w[1][l].get()}, {}, r);
          if (mask & 4) b.NormGatedLinear(r, norm, {w[2][l].get()}, Activation::kSilu, g.matrix());
          if (mask & 8) r.addend = nullptr, b.LinearAdd(g.matrix(), {w[3][l].get()}, {}, r);
        } };
      ++key; b.Copy(stream.matrix().data, start.matrix().data, size_t{4} * rows * hidden); b.Replay(key, ops);
      const auto out = ToHost<uint32_t>(b, stream.matrix().row<float>(rows - 1), hidden);
      if (check) { uint64_t h = 1; for (auto v : out) h = MixBits(h + v); if (!hash) { hash = h; if (!std::isfinite(std::bit_cast<float>(out[0]))) printf("NAN\n"); } else if (h != hash) printf("BITS DIFFER %s\n", doing); }
      double best = 1e9; const int reps = rows > 256 ? 2 : 3;
      for (int t = 0; t < 2; ++t) { const double t0 = Now(); for (int i = 0; i < reps; ++i) b.Replay(key, ops); ToHost<char>(b, stream.matrix().data, 4); best = std::min(best, Now() - t0 - 12e-6); }
      alarm(0); return best / reps / L / laps * 1e6; };
    const auto report = [&](const char* what) { const double all = time(31, true); printf("%s %s %s rows %d: layer %.1f = qkv %.1f att %.1f o %.1f gate %.1f down %.1f  #%04x\n", model.c_str(), fname.c_str(), what, rows, all, time(1, 0), time(16, 0), time(2, 0), time(4, 0), time(8, 0), unsigned(hash & 0xffff)); return all; };
    using K = std::array<int, 8>; K knobs[4];
    const auto set = [&](int m, const K& k) { const std::string v = fmt::format("{}", fmt::join(k, " ")); setenv(fmt::format("TUNE_{}_{}", outs[m], ins[m]).c_str(), v.c_str(), 1); snprintf(doing, sizeof doing, "%s rows %d m%d %s", fname.c_str(), rows, m, v.c_str()); };
    const bool keep = getenv("KEEP");
    for (int m = 0; m < 4 && !keep; ++m) set(m, knobs[m] = {-1, -1, 0, 0, 0, 0, 0, 0});
    double best = report("default");
    if (!search) continue;
    const bool hopper = !getenv("ROTE_CUDA_ARCH");
    const int most = (fname == "fp8b" ? 64 : 128);
    const int natural = std::max<int>(8, std::bit_ceil<unsigned>(rows));
    for (int pass = 0; pass < 2; ++pass) for (int m : {2, 3, 0, 1}) {
      const auto attempt = [&](K k) { if (k == knobs[m]) return 0.0; set(m, k); double t = 1e9; try { t = time(31, true); } catch (int) {} if (t < best * 0.996) best = t, knobs[m] = k; set(m, knobs[m]); return t; };
      std::string log;
      const K base = knobs[m];
      for (int wg : {0, 1}) for (int tok : {8, 16, 32, 64, 128, 256}) for (int warps : {1, 2, 4, 8}) {
        if (wg && (!hopper || warps < 4)) continue;
        if (hopper && !wg && rows > 64) continue;
        if (tok > natural || tok * 4 < std::min(natural, 256) || tok > most * (wg && fname != "bf16" ? 2 : 1) || (rows == 1 && warps > 4) || (warps == 1 && model == "8b") || (rows > 64 && warps < 4)) continue;
        K k = base; k[0] = wg, k[2] = tok, k[3] = warps; const double t = attempt(k); if (pass == 0) log += fmt::format(" {}/{}/{}:{:.1f}", wg ? "g" : "m", tok, warps, t);
      }
      const std::vector<int> values[8] = {{}, {}, {}, {}, {0, 1, 2, 4, 8}, {0, 40, 55, 72, 110, 150, 226}, {-1, 0, 2, 3, 4}, {0, 64, 200}};
      for (int i : {6, 5, 4, 7}) { if (pass == 0) log += " |"; for (int v : values[i]) { if (i == 7 && (!hopper || rows > 64)) continue; K k = knobs[m]; k[i] = v; const double t = attempt(k); if (pass == 0 && t > 0 && t < 1e8) log += fmt::format(" {}:{:.1f}", v, t); } }
      if (hopper && knobs[m][0] == 0) { K k = knobs[m]; k[1] = k[1] == 0 ? 1 : 0; const double t = attempt(k); log += fmt::format(" cp:{:.1f}", t); }
      if (pass == 0 && getenv("V")) printf("   m%d%s\n", m, log.c_str());
    }
    report("tuned  ");
    printf("   qkv[%s] o[%s] gate[%s] down[%s]\n", fmt::format("{}", fmt::join(knobs[0], " ")).c_str(), fmt::format("{}", fmt::join(knobs[1], " ")).c_str(), fmt::format("{}", fmt::join(knobs[2], " ")).c_str(), fmt::format("{}", fmt::join(knobs[3], " ")).c_str());
  } catch (const std::exception& e) { printf("FAILED %s: %s\n", doing, e.what()); return 1; }
  fflush(stdout); _exit(0);
}
