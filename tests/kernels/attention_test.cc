#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>
#include <tuple>

#include "tests/kernels/harness.h"

namespace rote::test {
namespace {

constexpr int kMaxRows = 200;  // Of a larger step, only some rows are checked against the reference.
constexpr std::array<HeadShape, 10> kShapes = {{{9, 3, 64},
                                                {2, 2, 96},
                                                {8, 2, 128},
                                                {20, 1, 64},
                                                {3, 1, 256},
                                                {6, 2, 24},
                                                {4, 4, 8},
                                                {2, 1, 512},
                                                {2, 2, 72},
                                                {2, 1, 10}}};

// Random sequences, on which it runs any step. Each row is checked against the reference when it first appears, and
// must have the same bits whenever it appears again in the same role.
class Sequences {
 public:
  Sequences(Backend& backend, DType type, HeadShape shape, int window, float soft_cap, const std::vector<int>& lengths)
      : backend_(backend),
        type_(type),
        shape_(shape),
        settings_{
            .scale = 0.9F / std::sqrt(static_cast<float>(shape.head_dim)), .window = window, .soft_cap = soft_cap},
        layout_(lengths) {
    for (const int length : lengths) {
      keys_.push_back(RandomTable(length * shape.kv_heads, shape.head_dim, 2 * keys_.size(), 1, type));
      values_.push_back(RandomTable(length * shape.kv_heads, shape.head_dim, 2 * values_.size() + 1, 1, type));
    }
  }

  // Some take most of their head's weight, and some hardly any.
  void AddSinks() {
    sinks_ = RandomTable(1, shape_.heads, 99, 3).cells;
    for (float& sink : sinks_) sink += 7;
    device_sinks_ = ToDevice(backend_, sinks_);
    settings_.sinks = device_sinks_.data<float>();
  }

  // The other sequences start with as many of the first one's keys and values.
  void ShareStart(int tokens) {
    for (std::vector<Table>* tables : {&keys_, &values_}) {
      for (Table& table : std::span(*tables).subspan(1)) {
        std::copy_n(tables->front().cells.begin(), tokens * shape_.kv_heads * shape_.head_dim, table.cells.begin());
      }
    }
  }

  // Rows that see this token of the first sequence must then not be finite.
  void Spoil(int position) {
    spoiled_ = position;
    values_[0][(position + 1) * shape_.kv_heads - 1].back() = INFINITY;
  }

  void UsePath(bool general, int max_rows) {
    general_ = general;
    first_results_.clear();
    Reserve(backend_, {.activations = type_,
                       .rows = max_rows,
                       .generated_rows = 40,
                       .sampled_rows = 1,
                       .hidden = 64,
                       .ffn = 64,
                       .vocab = 64,
                       .heads = shape_,
                       .general_attention = general});
  }

  void Check(std::string_view name, const StepPlan& plan) {
    SCOPED_TRACE(fmt::format("{}; {}, heads {}/{} of {}, window {}{}", name, NameOf(type_), shape_.heads,
                             shape_.kv_heads, shape_.head_dim, settings_.window, general_ ? ", general path" : ""));
    const DeviceStep step(backend_, layout_, plan);
    Table queries(step.row_count(), shape_.query_width());
    std::ranges::fill(queries.cells, NAN);
    std::vector<std::vector<Expected>> expected(step.row_count());
    for (int row = 0; row < step.row_count(); ++row) {
      const TokenRow& token = step.rows()[row];
      if (token.is_padding()) continue;
      std::ranges::copy(Query(step.sequence(row), token).cells, queries[row].begin());
      if (token.last_key >= spoiled_ || (step.row_count() > kMaxRows && row % 91 != 0)) continue;
      std::vector<Expected>& reference = references_[{step.sequence(row), token.position, token.last_key}];
      if (reference.empty()) reference = Reference(step.sequence(row), token, queries[row]);
      expected[row] = reference;
    }

    const DeviceTable device_queries(backend_, type_, queries);
    const DeviceTable keys(backend_, type_, Cache(keys_, step));
    const DeviceTable values(backend_, type_, Cache(values_, step));
    const DeviceTable device_output(backend_, type_, queries.rows, queries.cols);
    backend_.PagedAttention(device_queries.matrix(), {keys.matrix().data, values.matrix().data, shape_}, settings_,
                            step.view(), device_output.matrix());
    Table output = device_output.Read();
    ExpectClose("the output", output, expected);

    Table earlier(output.rows, output.cols);
    for (int row = 0; row < output.rows; ++row) {
      const TokenRow& token = step.rows()[row];
      EXPECT_TRUE(token.last_key < spoiled_ || !std::isfinite(output[row].back())) << "row " << row;
      if (token.is_padding() || token.last_key >= spoiled_) std::ranges::fill(output[row], 0.0F);
      const RowKey key = {step.sequence(row), token.position, token.last_key};
      const auto first = first_results_.try_emplace({key, row < step.view().generated_rows}, output.Slice({row, 1}));
      std::ranges::copy(first.first->second.cells, earlier[row].begin());
    }
    ExpectSameBits("the output, against earlier steps", output, earlier);
  }

 private:
  using RowKey = std::tuple<int, int, int>;  // Sequence, position and last key.

  [[nodiscard]] int FirstKey(const TokenRow& token) const {
    return settings_.window == 0 ? 0 : std::max(token.position + 1 - settings_.window, 0);
  }

  // Slots after the last key that the step sees are NaN.
  [[nodiscard]] Table Cache(const std::vector<Table>& tokens, const DeviceStep& step) const {
    std::map<int, int> lengths;
    for (int row = 0; row < step.row_count(); ++row) {
      lengths[step.sequence(row)] = std::max(lengths[step.sequence(row)], step.rows()[row].last_key + 1);
    }
    Table cache(layout_.SlotCount(shape_), shape_.head_dim);
    std::ranges::fill(cache.cells, NAN);
    for (const auto& [sequence, length] : lengths) {
      for (int i = 0; i < length * shape_.kv_heads; ++i) {
        const int slot = layout_.Slot(shape_, sequence, i / shape_.kv_heads, i % shape_.kv_heads);
        std::ranges::copy(tokens[sequence][i], cache[slot].begin());
      }
    }
    return cache;
  }

  // Among thousands of keys one more or less would hardly show, so most heads aim at a key beside an edge of the mask.
  [[nodiscard]] Table Query(int sequence, const TokenRow& token) const {
    constexpr float kAimedScore = 11;
    Table query = RandomTable(shape_.heads, shape_.head_dim, 1000 + 100 * token.position + sequence, 1.5F);
    const std::array targets = {token.last_key, FirstKey(token), -1, token.last_key + 1, FirstKey(token) - 1};
    for (int head = 0; head < shape_.heads; ++head) {
      const int key = targets[(head + token.position) % targets.size()] * shape_.kv_heads + head / shape_.group();
      if (key < 0 || key >= keys_[sequence].rows) continue;
      const float aim = kAimedScore / (settings_.scale * static_cast<float>(shape_.head_dim));
      for (int i = 0; i < shape_.head_dim; ++i) query[head][i] += aim * keys_[sequence][key][i];
    }
    RoundTo(type_, query.cells);
    return query;
  }

  [[nodiscard]] std::vector<Expected> Reference(int sequence, const TokenRow& token,
                                                std::span<const float> query) const {
    const int first_key = FirstKey(token);
    const int key_count = token.last_key + 1 - first_key;
    const int dims = shape_.head_dim;
    std::vector<Expected> output;
    for (int head = 0; head < shape_.heads; ++head) {
      const auto row_of = [&](int key) { return (first_key + key) * shape_.kv_heads + head / shape_.group(); };
      std::vector<double> weights(key_count);
      double largest_terms = 0;
      for (int key = 0; key < key_count; ++key) {
        const std::span<const float> vector = keys_[sequence][row_of(key)];
        double score = 0;
        double terms = 0;
        for (int i = 0; i < dims; ++i) {
          const double term = static_cast<double>(query[head * dims + i]) * vector[i];
          score += term;
          terms += std::abs(term);
        }
        score *= settings_.scale;
        weights[key] =
            std::exp(settings_.soft_cap == 0 ? score : settings_.soft_cap * std::tanh(score / settings_.soft_cap));
        largest_terms = std::max(largest_terms, terms * settings_.scale);
      }
      double total = sinks_.empty() ? 0 : std::exp(sinks_[head]);
      double weight_squares = 0;
      for (const double weight : weights) total += weight;
      std::vector<double> sums(dims);
      std::vector<double> squares(dims);
      for (int key = 0; key < key_count; ++key) {
        const std::span<const float> vector = values_[sequence][row_of(key)];
        const double weight = weights[key] / total;
        weight_squares += weight * weight;
        for (int i = 0; i < dims; ++i) {
          const double term = weight * vector[i];
          sums[i] += term;
          squares[i] += term * term;
        }
      }
      // Values are about 1, so a score's error and a long sum's are absolute errors of the output.
      const double float_error = kFloatSlack * (largest_terms + std::sqrt(key_count)) / 2;
      for (int i = 0; i < dims; ++i) {
        // Probabilities are rounded in the sum of values, and perhaps in their own total.
        const double norm = std::sqrt(squares[i] + sums[i] * sums[i] * weight_squares);
        const double rounding = UnitRoundoff(type_) * norm + SubnormalRoundoff(type_) * std::sqrt(key_count);
        output.push_back(Expected{sums[i], float_error + kRoundoffsPerNorm * rounding}.StoredAs(type_));
      }
    }
    return output;
  }

  Backend& backend_;
  DType type_;
  HeadShape shape_;
  AttentionSettings settings_;
  PageLayout layout_;
  bool general_ = false;
  int spoiled_ = std::numeric_limits<int>::max();
  std::vector<float> sinks_;
  Buffer device_sinks_;
  std::vector<Table> keys_;    // For each sequence, [tokens · kv_heads, head_dim]
  std::vector<Table> values_;  // The same.
  std::map<RowKey, std::vector<Expected>> references_;
  std::map<std::pair<RowKey, bool>, Table> first_results_;  // By row and role.
};

class AttentionTest : public OpTest {
 protected:
  // Calls check(sequences) for each activation type, shape, window and path.
  template <typename Check>
  void ForEachSetting(std::span<const HeadShape> shapes, const std::vector<int>& windows,
                      const std::vector<int>& lengths, const Check& check) {
    std::set<DType> types;
    for (const DType weights : kAllTypes) types.insert(backend().ActivationType(weights));
    for (const DType type : types) {
      for (const HeadShape& shape : shapes) {
        for (const int window : windows) {
          Sequences sequences(backend(), type, shape, window, soft_cap_, lengths);
          for (const bool general : {false, true}) {
            sequences.UsePath(general, max_rows_);
            check(sequences);
          }
        }
      }
    }
  }

  float soft_cap_ = 0;
  int max_rows_ = kMaxRows;
};

TEST_F(AttentionTest, RaggedStep) {
  ForEachSetting(kShapes, {0, 37}, {301, 20, 132, 2, 70, 280, 18}, [](Sequences& sequences) {
    sequences.Check("all together", {.generated = {{0, 299}, {}, {1, 15}, {2, 126, 4}, {3, 0}, {}},
                                     .prompts = {{4, 0, 67}, {5, 243, 33}, {6, 16, 1}}});
    sequences.Check("one generated row", {.generated = {{0, 299}}});
    sequences.Check("generated rows reordered", {.generated = {{3, 0}, {2, 128}, {1, 15}, {}}});
    sequences.Check("prompts reordered", {.prompts = {{6, 16, 1}, {5, 250, 9}, {4, 5, 62}}});
  });
}

TEST_F(AttentionTest, SoftCap) {
  // Most scores are past the knee of the first, and the second is Gemma 2's.
  for (const float cap : {3.0F, 50.0F}) {
    SCOPED_TRACE(fmt::format("a cap of {}", cap));
    soft_cap_ = cap;
    ForEachSetting(std::span(kShapes).first(cap < 50 ? kShapes.size() : 1), {0, 37}, {301, 20, 150},
                   [](Sequences& sequences) {
                     sequences.Check("all together", {.generated = {{0, 299}, {}, {1, 15}}, .prompts = {{2, 115, 33}}});
                     sequences.Check("fewer rows", {.generated = {{0, 299}}, .prompts = {{2, 127, 2}}});
                   });
  }
}

TEST_F(AttentionTest, ASinkCountsOnceHoweverTheKeysAreSplit) {
  ForEachSetting(std::array{kShapes[0], kShapes[7], kShapes[9]}, {0, 37}, {1100, 20, 150}, [](Sequences& sequences) {
    sequences.AddSinks();
    sequences.Check("all together", {.generated = {{0, 1099}, {}, {1, 15}}, .prompts = {{2, 115, 33}}});
    sequences.Check("fewer rows", {.generated = {{0, 1099}}, .prompts = {{2, 127, 2}}});
  });
}

// The first two sequences, which start alike, are one bundle, and the third one's two rows another.
void CheckBundles(Sequences& sequences, int length, const std::vector<int>& common_pages) {
  sequences.ShareStart(common_pages.back() * kPageTokens);
  sequences.AddSinks();
  const int last = length - 1;
  StepPlan plan = {.generated = {{0, last}, {1, last - 36, 35}, {}, {2, last - 1, 2}}};
  sequences.Check("no bundles", plan);
  for (const int pages : common_pages) {
    plan.bundles = {{{0, 36}, pages, last}, {{37, 2}, (last - 1) / kPageTokens, last}, {}};
    sequences.Check(fmt::format("a bundle of {} pages", pages), plan);
  }
}

TEST_F(AttentionTest, BundlesChangeNoBit) {
  // The larger window still has all the pages.
  ForEachSetting(std::array{kShapes[0], kShapes[2], kShapes[4], kShapes[7]}, {0, 37, 600}, {590, 590, 590},
                 [](Sequences& sequences) { CheckBundles(sequences, 590, {1, 7, 16, 32, 34}); });
}

// Each split then has several segments.
TEST_F(AttentionTest, LargeBundlesChangeNoBit) {
  ForEachSetting(std::array{HeadShape{2, 1, 24}, HeadShape{1, 1, 136}}, {0}, {17000, 17000, 17000},
                 [](Sequences& sequences) { CheckBundles(sequences, 17000, {3, 512, 1023, 1024, 1059}); });
}

TEST_F(AttentionTest, LargeImagesWhosePatchesAllSeeEachOther) {
  max_rows_ = 4096;
  ForEachSetting(std::array{HeadShape{2, 2, 64}, HeadShape{1, 1, 72}}, {0}, {4096, 1024, 729},
                 [](Sequences& sequences) {
                   constexpr Piece kMiddling = {1, 0, 1024, {0, 1024}};
                   sequences.Check("the largest", {.prompts = {{0, 0, 4096, {0, 4096}}}});
                   sequences.Check("two", {.prompts = {{2, 0, 729, {0, 729}}, kMiddling}});
                   sequences.Check("one of them", {.prompts = {kMiddling}});
                 });
}

TEST_F(AttentionTest, BidirectionalBlock) {
  ForEachSetting(kShapes, {0, 9}, {170}, [](Sequences& sequences) {
    constexpr RowRange kBlock = {109, 41};
    sequences.Check("inside a chunk", {.prompts = {{0, 100, 60, kBlock}}});
    sequences.Check("as a chunk", {.prompts = {{0, kBlock.first, kBlock.count, kBlock}}});
  });
}

TEST_F(AttentionTest, WindowOfOneKey) {
  ForEachSetting(std::span(kShapes).first(1), {1}, {140, 140}, [](Sequences& sequences) {
    sequences.Check("both roles", {.generated = {{0, 127, 2}}, .prompts = {{1, 100, 33}}});
  });
}

// Runs tokens [first, first + count) of sequence 0 in steps of each size, in one role.
void CheckChunkings(Sequences& sequences, bool generated, int first, int count, const std::vector<int>& sizes) {
  for (const int size : sizes) {
    for (int done = 0; done < count; done += size) {
      const std::vector<Piece> piece = {{0, first + done, std::min(size, count - done)}};
      sequences.Check(fmt::format("{} {} rows from position {}", piece[0].count, generated ? "generated" : "prompt",
                                  piece[0].first),
                      generated ? StepPlan{.generated = piece} : StepPlan{.prompts = piece});
    }
  }
}

// With so few queries a GPU takes several strands abreast.
TEST_F(AttentionTest, ALoneBundleOfDraftsChangesNoBit) {
  ForEachSetting(std::array{kShapes[0], kShapes[1], kShapes[2], kShapes[4], kShapes[7]}, {0}, {1100},
                 [](Sequences& sequences) {
                   CheckChunkings(sequences, true, 1086, 5, {1});
                   for (const int pages : {3, 64, 67}) {
                     sequences.Check("a bundle", {.generated = {{0, 1086, 5}}, .bundles = {{{0, 5}, pages, 1090}}});
                   }
                 });
}

TEST_F(AttentionTest, AWrongDraftsOverflowSpoilsNoEarlierRow) {
  ForEachSetting(std::array{kShapes[0], kShapes[4], kShapes[9]}, {0}, {40}, [](Sequences& sequences) {
    sequences.Spoil(33);
    CheckChunkings(sequences, true, 30, 3, {1});
    CheckChunkings(sequences, true, 30, 5, {5});
  });
}

TEST_F(AttentionTest, LargeSweepOfChunkings) {
  ForEachSetting(std::array{kShapes[0], kShapes[5]}, {0, 37}, {151}, [](Sequences& sequences) {
    CheckChunkings(sequences, false, 0, 150, {150, 64, 17});
    CheckChunkings(sequences, false, 112, 33, {1, 2, 7, 8, 9});
    CheckChunkings(sequences, true, 112, 33, {33, 1, 2, 7, 8, 9});
  });
}

TEST_F(AttentionTest, LargeContexts) {
  ForEachSetting(kShapes, {0, 1000}, {3001, 1030, 2070}, [](Sequences& sequences) {
    sequences.Check("all together", {.generated = {{0, 2999}, {}, {1, 1023, 2}}, .prompts = {{2, 2040, 19}}});
    sequences.Check("one generated row", {.generated = {{0, 2999}}});
    sequences.Check("a shorter chunk", {.generated = {{1, 1024}}, .prompts = {{2, 2047, 3}}});
  });
}

// A GPU splits the keys of a few queries among blocks, and not those of many.
TEST_F(AttentionTest, LargeContextsOfFewAndManyPromptRows) {
  if (!backend().Info().queues_work) GTEST_SKIP() << "a CPU has no other arithmetic for larger batches";
  max_rows_ = 2400;
  ForEachSetting(std::array{HeadShape{8, 2, 128}, HeadShape{4, 1, 256}}, {0, 8300}, {17500}, [](Sequences& sequences) {
    sequences.Check("many", {.prompts = {{0, 15000, 2400}}});
    sequences.Check("few", {.prompts = {{0, 17000, 5}}});
    sequences.Check("few, across a segment's end", {.prompts = {{0, 16370, 40}}});
  });
}

TEST_F(AttentionTest, LargeContextOfTwentyThousand) {
  ForEachSetting(std::array{HeadShape{5, 1, 64}}, {0}, {20002, 40}, [](Sequences& sequences) {
    sequences.Check("alone", {.generated = {{0, 20000}}});
    sequences.Check("among short rows", {.generated = {{1, 5, 32}, {0, 20000}}});
  });
}

}  // namespace
}  // namespace rote::test
