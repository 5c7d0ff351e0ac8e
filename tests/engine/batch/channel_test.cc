#include "engine/batch/channel.h"

#include <gtest/gtest.h>

#include <atomic>
#include <nlohmann/json.hpp>
#include <thread>

#include "engine/batch/task.h"
#include "engine/rows/row_reader.h"

namespace rote {
namespace {

// Every row arrives, in order, and the reader is never further ahead than `most_waiting`.
Row MakeRow(int line, size_t bytes) { return {.line = line, .text_bytes = bytes}; }
Row MakeRowOfNumbers(int line, size_t count) {
  return {.line = line, .fields = {.messages = std::make_shared<const Json>(std::vector<int>(count))}};
}
Task MakeTask(int line, size_t bytes) { return {.line = line, .row_bytes = bytes}; }

template <typename Item>
void ExpectBounded(Item (*make)(int, size_t), size_t row_bytes, int rows, int most_waiting) {
  Channel<Item> channel;
  std::atomic<int> pushed = 0;
  const std::jthread reader([&] {
    while (pushed < rows && channel.Push(make(pushed, row_bytes))) ++pushed;
  });
  const auto closer = channel.Closer();
  while (pushed < most_waiting) std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::milliseconds(300));  // Time to run ahead, if it could.
  for (int taken = 0; taken < rows; ++taken) {
    ASSERT_LE(pushed - taken, most_waiting);
    ASSERT_EQ(channel.Pop(std::chrono::minutes(1)).value().line, taken);
  }
}

TEST(ChannelTest, HoldsManySmallRows) { ExpectBounded(MakeRow, 100, 2000, 512); }

TEST(ChannelTest, HoldsFewLargeRows) { ExpectBounded(MakeRow, 16 << 20, 12, 4); }

TEST(ChannelTest, HoldsFewRowsOfManyValues) { ExpectBounded(MakeRowOfNumbers, 1 << 18, 12, 4); }

TEST(ChannelTest, HoldsFewTasksOfLargeRows) { ExpectBounded(MakeTask, 16 << 20, 12, 4); }

}  // namespace
}  // namespace rote
