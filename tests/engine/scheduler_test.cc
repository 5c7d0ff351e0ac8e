#include "engine/schedule/scheduler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "kernels/sampling.h"

namespace rote {
namespace {

constexpr int kVocab = 1000;

// The fake model's KV for a token: a digest of it, its role, the same of every token before it, and the RoPE table.
uint64_t KvOf(uint64_t previous_kv, int32_t token, Role role, int rope_offset) {
  return MixBits(MixBits(previous_kv + 1 + rope_offset) + 2 * token + (role == Role::kPrompt ? 1 : 0));
}

// What an image adds to a token's KV. In a span that sees itself, that depends on where the span ends.
uint64_t ImageKv(std::span<const ImageSpan> images, int position) {
  for (const ImageSpan& span : images) {
    if (span.first > position || position >= span.end()) continue;
    return MixBits(MixBits(span.digest.back() + 1) + (span.sees_itself ? span.end() : 0));
  }
  return 0;
}

int32_t SampleFrom(uint64_t kv) { return static_cast<int32_t>(kv % kVocab); }

// A sequence, and what it gives when run alone with no pages or scheduler.
struct Job {
  Job(std::vector<int32_t> prompt_tokens, int max_tokens, int stop_after, int short_length = 0,
      std::vector<ImageSpan> spans = {})
      : prompt(std::move(prompt_tokens)),
        images(std::move(spans)),
        max_length(static_cast<int>(prompt.size()) + max_tokens) {
    std::vector<int32_t> tokens = prompt;
    while (std::ssize(tokens) < max_length) {
      const int rope_offset = std::ssize(tokens) > short_length ? short_length : 0;
      std::vector<uint64_t>& table = kv[rope_offset];
      for (size_t at = table.size(); at < tokens.size(); ++at) {
        const Role role = at < prompt.size() ? Role::kPrompt : Role::kGenerated;
        table.push_back(KvOf(at > 0 ? table.back() : 0, tokens[at], role, rope_offset) +
                        ImageKv(images, static_cast<int>(at)));
      }
      tokens.push_back(SampleFrom(table.back()));
    }
    answer.assign(tokens.begin() + std::ssize(prompt), tokens.begin() + std::ssize(prompt) + stop_after);
  }

  std::vector<int32_t> prompt;
  std::vector<ImageSpan> images;
  int max_length;
  std::map<int, std::vector<uint64_t>> kv;  // By RoPE offset, of every token that may be computed.
  std::vector<int32_t> answer;              // Shorter than max_length allows if it stops early.
  std::vector<int32_t> output;
  int samples_scheduled = 0;
};

struct Totals {
  int64_t prompt_tokens = 0;
  int64_t answers = 0;
  int64_t discarded_samples = 0;
  int64_t replayed_pieces = 0;
  int64_t pages_shared_as_written = 0;
  int64_t oversized_spans = 0;
  int64_t split_causal_spans = 0;
};

// Drives a scheduler as the engine does, runs its plans on pages of fake KV, and checks every step.
class Simulation {
 public:
  Simulation(const SchedulerLimits& limits, bool overlap, Totals& totals)
      : limits_(limits), overlap_(overlap), totals_(&totals), scheduler_(limits), slots_(limits.pages * kPageTokens) {}

  void Add(Job job) {
    const SequenceId id = scheduler_.Add(job.prompt, job.max_length, job.images);
    jobs_.emplace(id, std::move(job));
  }

  void RemoveAny(uint64_t choice) {
    if (!idle()) Remove(std::next(jobs_.begin(), static_cast<int>(choice % jobs_.size()))->first);
  }

  void Step() {
    StepPlan plan = scheduler_.Schedule();
    for (const auto check : {&Simulation::CheckBudgets, &Simulation::CheckOldestAdvances, &Simulation::CheckPageCount,
                             &Simulation::CheckWrittenPagesAreOwn, &Simulation::CheckSpansAreWhole}) {
      (this->*check)(plan);
      if (testing::Test::HasFailure()) return;
    }
    StoreKv(plan);
    CommitInFlight();
    AttendAndSample(plan);
    in_flight_ = std::move(plan);
    if (!overlap_) CommitInFlight();
  }

  void RunToEnd() {
    while (!idle() && !testing::Test::HasFailure()) Step();
    EXPECT_EQ(scheduler_.available_pages(), limits_.pages);
    EXPECT_EQ(scheduler_.waiting(), 0);
  }

  [[nodiscard]] bool idle() const { return jobs_.empty(); }
  [[nodiscard]] const SchedulerCounters& counters() const { return scheduler_.counters(); }

 private:
  static int End(const StepPiece& piece) { return piece.first_position + piece.count; }

  static std::span<const int32_t> PagesOf(const StepPlan& plan, const StepPiece& piece) {
    return std::span(plan.pages).subspan(piece.page_table, CeilDiv(End(piece), kPageTokens));
  }

  uint64_t& Slot(const StepPlan& plan, const StepPiece& piece, int position) {
    return slots_.at(PagesOf(plan, piece)[position / kPageTokens] * kPageTokens + position % kPageTokens);
  }

  void Remove(SequenceId id) {
    scheduler_.Remove(id);
    jobs_.erase(id);
  }

  void CheckBudgets(const StepPlan& plan) {
    std::map<Role, int> rows;
    std::set<SequenceId> sequences;
    for (const StepPiece& piece : plan.pieces) {
      ASSERT_TRUE(jobs_.contains(piece.sequence)) << "a removed sequence is scheduled";
      ASSERT_TRUE(sequences.insert(piece.sequence).second) << "a sequence has two pieces";
      ASSERT_GT(piece.count, 0);
      ASSERT_LT(End(piece), jobs_.at(piece.sequence).max_length);
      ASSERT_LE(piece.page_table + CeilDiv(End(piece), kPageTokens), std::ssize(plan.pages));
      rows[piece.role] += piece.count;
    }
    EXPECT_TRUE(std::ranges::is_sorted(plan.pieces, {}, &StepPiece::role)) << "generated pieces come first";
    EXPECT_LE(std::ssize(sequences), limits_.sequences);
    if (rows[Role::kPrompt] > limits_.prompt_rows) {
      const StepPiece& piece = plan.pieces.back();
      const auto is_the_step = [&](const ImageSpan& span) {
        return span.sees_itself && span.first == piece.first_position && span.count == rows[Role::kPrompt];
      };
      EXPECT_TRUE(std::ranges::any_of(jobs_.at(piece.sequence).images, is_the_step)) << "too many prompt rows";
      ++totals_->oversized_spans;
    }
    EXPECT_LE(rows[Role::kGenerated], limits_.generated_rows);
    EXPECT_EQ(rows[Role::kPrompt] + rows[Role::kGenerated], std::ssize(plan.tokens));
  }

  // A prefix hit that ends inside a span shows as a piece that starts there.
  void CheckSpansAreWhole(const StepPlan& plan) {
    for (const StepPiece& piece : plan.pieces) {
      for (const ImageSpan& span : jobs_.at(piece.sequence).images) {
        for (const int cut : {piece.first_position, End(piece)}) {
          if (cut <= span.first || cut >= span.end()) continue;
          ASSERT_FALSE(span.sees_itself) << "a span that sees itself is split at " << cut;
          ++totals_->split_causal_spans;
        }
      }
    }
  }

  // Each sequence becomes the oldest in turn, so none starves if the oldest is in every step and loses no work.
  void CheckOldestAdvances(const StepPlan& plan) {
    if (idle()) return;
    const auto& [id, job] = *jobs_.begin();
    if (std::ssize(job.prompt) + job.samples_scheduled == job.max_length) return;
    const auto piece = std::ranges::find(plan.pieces, id, &StepPiece::sequence);
    ASSERT_TRUE(piece != plan.pieces.end()) << "the oldest sequence is left out";
    if (id == oldest_ && piece->rope_offset == oldest_rope_offset_) {
      EXPECT_EQ(piece->first_position, oldest_end_) << "the oldest sequence started again";
    }
    oldest_ = id;
    oldest_rope_offset_ = piece->rope_offset;
    oldest_end_ = End(*piece);
  }

  void CheckPageCount(const StepPlan& plan) {
    int needed = 0;
    for (const auto& [id, job] : jobs_) {
      needed += CeilDiv(static_cast<int>(job.prompt.size()) + job.samples_scheduled, kPageTokens);
    }
    const int used = limits_.pages - scheduler_.available_pages();
    EXPECT_LE(used, needed) << "a page leaked";
    EXPECT_GE(used, std::ssize(std::set(plan.pages.begin(), plan.pages.end()))) << "a page in use counts as available";
  }

  // A write to a page that only the cache or a sequence outside this step holds shows when that page is next read.
  void CheckWrittenPagesAreOwn(const StepPlan& plan) {
    std::set<int32_t> held;
    std::map<int32_t, bool> written;  // Whether it is now full of prompt tokens, so that later prompts may share it.
    for (const StepPiece& piece : plan.pieces) {
      const std::span<const int32_t> pages = PagesOf(plan, piece);
      for (int index = 0; index < std::ssize(pages); ++index) {
        const bool is_prompt = piece.role == Role::kPrompt;
        if (index >= piece.first_position / kPageTokens) {
          ASSERT_FALSE(held.contains(pages[index])) << "a shared page is written";
          written[pages[index]] = is_prompt && index < End(piece) / kPageTokens;
        } else if (written.contains(pages[index])) {
          ASSERT_TRUE(is_prompt && written[pages[index]]) << "an unfinished page is shared";
          ++totals_->pages_shared_as_written;
        }
        held.insert(pages[index]);
      }
    }
  }

  void StoreKv(const StepPlan& plan) {
    auto entry = plan.tokens.begin();
    for (const StepPiece& piece : plan.pieces) {
      for (int position = piece.first_position; position < End(piece); ++position, ++entry) {
        const int32_t token = *entry < 0 ? samples_.at(~*entry) : *entry;
        Slot(plan, piece, position) =
            KvOf(position > 0 ? Slot(plan, piece, position - 1) : 0, token, piece.role, piece.rope_offset) +
            ImageKv(jobs_.at(piece.sequence).images, position);
      }
      if (piece.role == Role::kPrompt) totals_->prompt_tokens += piece.count;
      if (piece.role == Role::kGenerated && piece.count > 1) ++totals_->replayed_pieces;
    }
  }

  void AttendAndSample(const StepPlan& plan) {
    samples_.clear();
    for (const StepPiece& piece : plan.pieces) {
      if (piece.sampled > 0) samples_.push_back(SampleFrom(Slot(plan, piece, End(piece) - 1)));
      const auto job = jobs_.find(piece.sequence);
      if (job == jobs_.end()) continue;
      job->second.samples_scheduled += piece.sampled;
      for (int position = 0; position < End(piece); ++position) {
        ASSERT_EQ(Slot(plan, piece, position), job->second.kv.at(piece.rope_offset).at(position))
            << "sequence " << piece.sequence << " reads another token or role at position " << position;
      }
    }
  }

  void CommitInFlight() {
    const StepPlan plan = std::exchange(in_flight_, {});
    scheduler_.Commit(plan, samples_);
    auto sample = samples_.begin();
    for (const StepPiece& piece : plan.pieces) {
      if (piece.sampled == 0) continue;
      const int32_t token = *sample++;
      if (!jobs_.contains(piece.sequence)) {
        ++totals_->discarded_samples;
        continue;
      }
      Job& job = jobs_.at(piece.sequence);
      job.output.push_back(token);
      if (job.output.size() < job.answer.size()) continue;
      EXPECT_EQ(job.output, job.answer);
      ++totals_->answers;
      Remove(piece.sequence);
    }
  }

  SchedulerLimits limits_;
  bool overlap_;
  Totals* totals_;
  Scheduler scheduler_;
  std::map<SequenceId, Job> jobs_;
  std::vector<uint64_t> slots_;  // [pages, kPageTokens]
  StepPlan in_flight_;
  std::vector<int32_t> samples_;  // The last step's.
  SequenceId oldest_ = -1;
  int oldest_end_ = 0;
  int oldest_rope_offset_ = 0;
};

class Random {
 public:
  explicit Random(int seed) : engine_(seed) {}

  int Between(int low, int high) { return low + static_cast<int>(engine_() % (high - low + 1)); }
  bool OneIn(int times) { return Between(1, times) == 1; }

  std::vector<int32_t> Extend(std::vector<int32_t> tokens, int count) {
    for (; count > 0; --count) tokens.push_back(Between(0, kVocab - 1));
    return tokens;
  }

 private:
  std::mt19937_64 engine_;
};

// The tokens decide where spans start, so prompts that share text share spans, though not always the image or its end.
std::vector<ImageSpan> RandomSpans(Random& random, std::span<const int32_t> prompt) {
  std::vector<ImageSpan> spans;
  const int length = static_cast<int>(prompt.size());
  for (int first = 0; first < length; ++first) {
    if (prompt[first] % 19 != 0) continue;
    spans.push_back({.first = first,
                     .count = std::min(1 + prompt[first] % 40, length - first),
                     .digest = {0, 0, 0, random.OneIn(6) ? 1U : 0U},
                     .sees_itself = prompt[first] % 3 != 0});
    first = spans.back().end() - 1;
  }
  return spans;
}

// Starts with part of an earlier text and adds its own to `texts`. These include answers, as a chat's next turn does,
// and pages that recur after another beginning: the cache must supply neither.
Job RandomJob(Random& random, const SchedulerLimits& limits, bool has_images,
              std::vector<std::vector<int32_t>>& texts) {
  const int kv_tokens = limits.pages * kPageTokens;
  std::vector<int32_t> prompt = texts[random.Between(0, static_cast<int>(texts.size()) - 1)];
  if (random.OneIn(2)) prompt.resize(random.Between(1, static_cast<int>(prompt.size())));
  if (random.OneIn(8)) prompt[0] = random.Between(0, kVocab - 1);
  if (random.OneIn(2)) prompt = random.Extend(std::move(prompt), random.Between(1, 2 * kPageTokens));
  if (std::ssize(prompt) > kv_tokens) prompt.resize(random.Between(kv_tokens / 2, kv_tokens));

  const int max_tokens = std::min(random.Between(1, 4 * kPageTokens), kv_tokens + 1 - static_cast<int>(prompt.size()));
  const int stop_after = random.OneIn(2) ? max_tokens : random.Between(1, max_tokens);
  Job job(prompt, max_tokens, stop_after, limits.short_length,
          has_images ? RandomSpans(random, prompt) : std::vector<ImageSpan>());
  prompt.insert(prompt.end(), job.answer.begin(), job.answer.end());
  texts.push_back(std::move(prompt));
  return job;
}

// The parameter says whether a step is scheduled before the last is committed.
class SchedulerTest : public testing::TestWithParam<bool> {};

TEST_P(SchedulerTest, RandomJobsGiveWhatTheyGiveAlone) {
  Totals totals;
  SchedulerCounters counters;
  for (int seed = 0; seed < 800; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Random random(seed);
    SchedulerLimits limits{.sequences = random.Between(1, 8),
                           .prompt_rows = random.OneIn(8) ? 1 : random.Between(2, 100),
                           .pages = random.Between(1, 24),
                           .prefix_cache = !random.OneIn(5),
                           .short_length = random.OneIn(3) ? random.Between(2, 6 * kPageTokens) : 0};
    limits.generated_rows = limits.sequences + (random.OneIn(4) ? 0 : random.Between(1, 20));
    Simulation simulation(limits, GetParam(), totals);
    std::vector<std::vector<int32_t>> texts = {random.Extend({}, 3), random.Extend({}, 3 * kPageTokens)};
    const int longest_pause = random.Between(1, 40);
    for (int job = 0; job < 30; ++job) {
      simulation.Add(RandomJob(random, limits, /*has_images=*/seed % 2 == 1, texts));
      for (int steps = random.Between(0, longest_pause); steps > 0 && !HasFailure(); --steps) simulation.Step();
      if (random.OneIn(8)) simulation.RemoveAny(random.Between(0, 3));
    }
    simulation.RunToEnd();
    if (HasFailure()) return;
    if (!limits.prefix_cache) {
      EXPECT_EQ(simulation.counters().cached_tokens, 0);
    }
    counters.cached_tokens += simulation.counters().cached_tokens;
    counters.preemptions += simulation.counters().preemptions;
  }

  // The hard cases did occur.
  EXPECT_GT(totals.answers, 10000);
  EXPECT_GT(counters.preemptions, 100);
  EXPECT_GT(counters.cached_tokens, 10000);
  EXPECT_GT(totals.replayed_pieces, 100);
  EXPECT_GT(totals.pages_shared_as_written, 10);
  EXPECT_GT(totals.oversized_spans, 100);
  EXPECT_GT(totals.split_causal_spans, 100);
  EXPECT_EQ(totals.discarded_samples > 0, GetParam());
}

TEST_P(SchedulerTest, APrefixThatAllRowsShareIsComputedOnce) {
  constexpr int kRows = 20;
  constexpr int kPrefix = 5 * kPageTokens;
  constexpr int kOwn = 7;
  for (const int sequences : {1, 4, kRows}) {
    for (const int prompt_rows : {1, 17, 4096}) {
      SCOPED_TRACE(testing::Message() << sequences << " sequences, " << prompt_rows << " prompt rows");
      Totals totals;
      Simulation simulation(
          {.sequences = sequences, .prompt_rows = prompt_rows, .generated_rows = sequences, .pages = 16}, GetParam(),
          totals);
      Random random(0);
      const std::vector<int32_t> prefix = random.Extend({}, kPrefix);
      for (int row = 0; row < kRows; ++row) simulation.Add(Job(random.Extend(prefix, kOwn), 5, 5));
      simulation.RunToEnd();
      EXPECT_EQ(totals.answers, kRows);
      EXPECT_EQ(totals.prompt_tokens, kPrefix + kRows * kOwn);
      EXPECT_EQ(simulation.counters().cached_tokens, (kRows - 1) * kPrefix);
    }
  }
}

TEST_P(SchedulerTest, APrefixHitEndsBeforeAnImageThatItCannotCover) {
  constexpr int kImageEnd = 3 * kPageTokens + 4;
  const auto cached_tokens = [&](uint64_t second_image, int second_length) {
    Totals totals;
    Simulation simulation({.sequences = 1, .prompt_rows = 7, .generated_rows = 1, .pages = 16}, GetParam(), totals);
    for (const auto& [image, length] : {std::pair(uint64_t{0}, 5 * kPageTokens), {second_image, second_length}}) {
      const ImageSpan span{.first = 20, .count = kImageEnd - 20, .digest = {0, 0, 0, image}, .sees_itself = true};
      simulation.Add(Job(std::vector<int32_t>(length, 1), 1, 1, /*short_length=*/0, {span}));
    }
    simulation.RunToEnd();
    return simulation.counters().cached_tokens;
  };
  EXPECT_EQ(cached_tokens(0, 5 * kPageTokens), 4 * kPageTokens);
  EXPECT_EQ(cached_tokens(1, 5 * kPageTokens), kPageTokens);
  EXPECT_EQ(cached_tokens(0, kImageEnd + 1), kPageTokens);
}

TEST_P(SchedulerTest, TheCacheForgetsAPromptFromItsEnd) {
  Totals totals;
  Simulation simulation({.sequences = 1, .prompt_rows = 100, .generated_rows = 1, .pages = 4}, GetParam(), totals);
  Random random(0);
  const Job four_pages(random.Extend({}, 4 * kPageTokens), 1, 1);
  const Job two_pages(random.Extend({}, 2 * kPageTokens), 1, 1);
  for (const Job& job : {four_pages, two_pages, four_pages}) simulation.Add(job);
  simulation.RunToEnd();
  EXPECT_EQ(simulation.counters().cached_tokens, 2 * kPageTokens);
}

INSTANTIATE_TEST_SUITE_P(, SchedulerTest, testing::Bool(),
                         [](const auto& mode) { return mode.param ? "Overlapped" : "InTurn"; });

}  // namespace
}  // namespace rote
