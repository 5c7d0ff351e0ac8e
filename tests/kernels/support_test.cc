// What the ops stand on: the buffer pool, conversions, the thread pool and the machine's limits.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <limits>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "kernels/buffer_pool.h"
#include "kernels/cpu/machine.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/dtype.h"
#include "kernels/error.h"
#include "kernels/quant/quantised.h"

namespace rote {
namespace {

class BufferPoolTest : public ::testing::Test {
 protected:
  static constexpr size_t kCapacity = 8192;

  void TearDown() override { EXPECT_EQ(allocated, 0U); }

  BufferPool::Allocator Allocator() {
    return {.allocate = [this](size_t bytes) -> void* {
              if (allocated + bytes > kCapacity) return nullptr;
              allocated += bytes;
              return std::malloc(bytes);
            },
            .release =
                [this](void* block, size_t bytes) {
                  allocated -= bytes;
                  std::free(block);
                }};
  }

  size_t allocated = 0;
};

TEST_F(BufferPoolTest, ReusesABlockOfTheSameClassAndCounts) {
  BufferPool pool(Allocator());
  const void* returned = pool.Acquire(1000).data();
  EXPECT_EQ(pool.counters().free_list_bytes, 1024U);
  const Buffer other_class = pool.Acquire(2048);
  const Buffer same_class = pool.Acquire(900);
  EXPECT_EQ(same_class.data(), returned);
  EXPECT_EQ(same_class.bytes(), 1024U);
  EXPECT_NE(pool.Acquire(900).data(), returned);
  EXPECT_EQ(pool.counters().hits, 1);
  EXPECT_EQ(pool.counters().misses, 3);
  EXPECT_EQ(pool.counters().bytes_in_use, 3072U);
  EXPECT_EQ(pool.counters().peak_bytes, 4096U);
}

TEST_F(BufferPoolTest, AssigningToABufferReturnsItsBlock) {
  BufferPool pool(Allocator());
  Buffer buffer = pool.Acquire(256);
  buffer = pool.Acquire(512);
  EXPECT_EQ(buffer.bytes(), 512U);
  EXPECT_EQ(pool.counters().bytes_in_use, 512U);
  buffer = {};
  EXPECT_EQ(buffer.bytes(), 0U);
  EXPECT_EQ(pool.counters().bytes_in_use, 0U);
}

TEST_F(BufferPoolTest, CapsTheFreeLists) {
  BufferPool pool(Allocator(), 2048);
  for (const size_t bytes : {1024, 2048, 512}) pool.Acquire(bytes);
  EXPECT_EQ(pool.counters().free_list_bytes, 1536U);
  EXPECT_EQ(allocated, 1536U);
}

TEST_F(BufferPoolTest, TrimsBeforeReportingOutOfMemory) {
  BufferPool pool(Allocator());
  pool.Acquire(4096);
  const Buffer whole = pool.Acquire(kCapacity);
  EXPECT_EQ(pool.counters().free_list_bytes, 0U);
  EXPECT_THROW(pool.Acquire(1), OutOfMemoryError);
  EXPECT_EQ(pool.counters().bytes_in_use, kCapacity);
}

TEST_F(BufferPoolTest, SizeClassesWasteLittle) {
  EXPECT_GT(BufferPool::SizeClass(0), 0U);
  for (size_t bytes = 1; bytes < size_t{1} << 42; bytes += 1 + bytes / 7) {
    const size_t size = BufferPool::SizeClass(bytes);
    ASSERT_GE(size, bytes);
    ASSERT_LE(size - bytes, std::clamp<size_t>(bytes / 8, 256, 2 << 20)) << bytes;
    ASSERT_EQ(BufferPool::SizeClass(size), size) << bytes;
  }
}

// The value of a non-negative 16-bit float, from the formats' definitions. Infinity reads as the next power of two.
double Magnitude(int bits, DType type) {
  const int fraction_bits = type == DType::kF16 ? 10 : 7;
  const int bias = type == DType::kF16 ? 15 : 127;
  const int exponent = bits >> fraction_bits;
  const int significand = bits % (1 << fraction_bits) + (exponent == 0 ? 0 : 1 << fraction_bits);
  return std::ldexp(significand, std::max(exponent, 1) - bias - fraction_bits);
}

float Widen(int bits, DType type) {
  const auto narrow = static_cast<uint16_t>(bits);
  float wide = 0;
  Convert(&narrow, type, &wide, DType::kF32, 1);
  return wide;
}

int Narrow(float wide, DType type) {
  uint16_t narrow = 0;
  Convert(&wide, DType::kF32, &narrow, type, 1);
  return narrow;
}

TEST(ConvertTest, EveryValueIsExactAndRoundingIsToNearestEven) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  constexpr int kSign = 0x8000;
  for (const auto& [type, infinity_bits] : {std::pair(DType::kF16, 0x7c00), std::pair(DType::kBF16, 0x7f80)}) {
    SCOPED_TRACE(NameOf(type));
    for (int bits = 0; bits < infinity_bits; ++bits) {
      const auto value = static_cast<float>(Magnitude(bits, type));
      const auto halfway = static_cast<float>((Magnitude(bits, type) + Magnitude(bits + 1, type)) / 2);
      ASSERT_EQ(Widen(bits, type), value);
      ASSERT_EQ(Widen(bits | kSign, type), -value);
      ASSERT_EQ(Narrow(-value, type), bits | kSign);
      ASSERT_EQ(Narrow(halfway, type), bits + bits % 2);
      ASSERT_EQ(Narrow(std::nextafter(halfway, 0.0F), type), bits);
      ASSERT_EQ(Narrow(std::nextafter(halfway, kInfinity), type), bits + 1);
    }
    EXPECT_EQ(Widen(infinity_bits, type), kInfinity);
    EXPECT_EQ(Narrow(kInfinity, type), infinity_bits);
    EXPECT_TRUE(std::isnan(Widen(infinity_bits + 1, type)));
    EXPECT_GT(Narrow(NAN, type) & ~kSign, infinity_bits);
  }
}

TEST(ConvertTest, TakesOddAddressesAndGoesBetweenAnyTypes) {
  const std::array values = {1.5F, -0.25F, 384.0F};
  std::array<std::byte, 1 + sizeof(values)> first{};
  std::array<std::byte, 1 + sizeof(values)> second{};
  for (const DType from : {DType::kF32, DType::kF16, DType::kBF16}) {
    for (const DType to : {DType::kF32, DType::kF16, DType::kBF16}) {
      std::array<float, 3> back{};
      Convert(values.data(), DType::kF32, &first[1], from, values.size());
      Convert(&first[1], from, &second[1], to, values.size());
      Convert(&second[1], to, back.data(), DType::kF32, values.size());
      EXPECT_EQ(back, values) << NameOf(from) << " to " << NameOf(to);
    }
  }
}

// Each file holds blocks, then the float32 values that the gguf package gives for them.
TEST(ConvertTest, QuantisedTypesGiveExactlyWhatTheGgufPackageDoes) {
  constexpr size_t kElements = 2048;
  for (auto type = DType::kQ8_0; !HasSeparateScales(type); type = static_cast<DType>(static_cast<int>(type) + 1)) {
    const std::string path = "tests/data/quantised/" + std::string(NameOf(type)) + ".bin";
    std::vector<char> blocks(BytesOf(type, kElements));
    std::vector<uint32_t> expected_bits(kElements);
    ASSERT_EQ(std::filesystem::file_size(path), blocks.size() + sizeof(float) * kElements) << path;
    std::ifstream file(path, std::ios::binary);
    file.read(blocks.data(), std::ssize(blocks));
    ASSERT_TRUE(file.read(reinterpret_cast<char*>(expected_bits.data()), sizeof(float) * kElements)) << path;

    std::vector<uint32_t> bits(kElements);
    DecodeRow({reinterpret_cast<const std::byte*>(blocks.data()), type, 1, kElements}, 0, bits.data(), DType::kF32);
    EXPECT_EQ(bits, expected_bits) << path;
  }
}

TEST(ThreadPoolTest, RunsEachTaskOnceWhetherThreadsSpinOrSleep) {
  for (const int threads : {1, 2, 7}) {
    cpu::ThreadPool pool(threads);
    std::vector<std::atomic<int>> busy(threads);
    for (int loop = 0; loop < 2000; ++loop) {
      const auto sleep_sometimes = [&](int when) {
        if (loop % 100 == when) std::this_thread::sleep_for(std::chrono::microseconds(300));
      };
      sleep_sometimes(0);
      std::vector<int> runs(loop % 23);
      pool.Run(static_cast<int>(runs.size()), [&](int task, int thread) {
        EXPECT_EQ(++busy.at(thread), 1);
        sleep_sometimes(50);
        ++runs.at(task);
        --busy[thread];
      });
      ASSERT_EQ(runs, std::vector(runs.size(), 1));
    }
  }
}

// A machine of 8 GiB whose eight logical CPUs are four cores.
class MachineTest : public ::testing::Test {
 protected:
  static constexpr std::array kAllCpus = {0, 1, 2, 3, 4, 5, 6, 7};

  void SetUp() override {
    ASSERT_NE(mkdtemp(root.data()), nullptr);
    Write("proc/meminfo", "MemTotal:        8388608 kB\nMemFree:  1 kB\nMemAvailable:    4194304 kB\n");
    for (const int cpu : kAllCpus) {
      Write("sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list",
            std::to_string(cpu % 4) + "," + std::to_string(cpu % 4 + 4) + "\n");
    }
  }
  void TearDown() override { std::filesystem::remove_all(root); }

  void Write(const std::string& name, const std::string& text) const {
    const std::filesystem::path path = root + "/" + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text;
  }

  void ExpectMemory(size_t total, size_t available) const {
    EXPECT_EQ(cpu::UsableMemory(root).total_bytes, total);
    EXPECT_EQ(cpu::UsableMemory(root).available_bytes, available);
  }

  std::string root = ::testing::TempDir() + "machine-XXXXXX";
};

TEST_F(MachineTest, WithoutLimits) {
  EXPECT_EQ(cpu::UsableCores(kAllCpus, root), 4);
  EXPECT_EQ(cpu::UsableCores(std::array{0, 1, 4}, root), 2);
  EXPECT_EQ(cpu::UsableCores({}, root), 1);
  EXPECT_FALSE(cpu::AllowedCpus().empty());
  ExpectMemory(size_t{8} << 30, size_t{4} << 30);
}

TEST_F(MachineTest, HonoursAnAncestorInCgroupVersion2) {
  Write("proc/self/cgroup", "0::/jobs/one\n");
  Write("sys/fs/cgroup/jobs/one/cpu.max", "max 100000\n");
  Write("sys/fs/cgroup/jobs/one/memory.max", "max\n");
  Write("sys/fs/cgroup/jobs/cpu.max", "250000 100000\n");
  Write("sys/fs/cgroup/jobs/memory.max", "1000\n");
  Write("sys/fs/cgroup/jobs/memory.current", "700\n");
  Write("sys/fs/cgroup/jobs/memory.stat", "anon 400\ninactive_file 200\nactive_file 100\n");
  EXPECT_EQ(cpu::UsableCores(kAllCpus, root), 3);
  ExpectMemory(1000, 600);
}

TEST_F(MachineTest, HonoursAContainerInCgroupVersion1) {
  // A container sees the host's name for its cgroup, but has that cgroup mounted as the root.
  Write("proc/self/cgroup", "5:cpuset:/\n4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n");
  Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n");
  Write("sys/fs/cgroup/memory/memory.usage_in_bytes", "700\n");
  Write("sys/fs/cgroup/memory/memory.stat", "inactive_file 5\ntotal_inactive_file 50\n");
  EXPECT_EQ(cpu::UsableCores(kAllCpus, root), 1);
  ExpectMemory(1000, 350);
}

}  // namespace
}  // namespace rote
