#include "engine/schedule/scheduler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "engine/schedule/paged_group.h"
#include "kernels/delta_net.h"
#include "kernels/sampling.h"

namespace rote {
namespace {

constexpr int kVocab = 1000;
constexpr int kLongestSpan = 40;

// The fake model's KV for a token: a digest of it, its role, the same of every token before it, and the variant.
uint64_t KvOf(uint64_t previous_kv, int32_t token, Role role, int variant) {
  return MixBits(MixBits(previous_kv + 1 + variant) + 2 * token + (role == Role::kPrompt ? 1 : 0));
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

struct Setting {
  SchedulerLimits limits;
  int pages = 0;
  std::vector<int> windows = {0};  // By cache group.
  int short_length = 0;            // A longer sequence has another variant.
  bool has_detours = false;        // Some tokens pause their sequence, which then tries branches and is rewound.
  int states = 0;                  // Slots of a state group, if there is one.
  bool has_drafts = false;

  [[nodiscard]] int VariantAt(int length) const { return length > short_length ? short_length : 0; }
  [[nodiscard]] int longest_piece() const {
    return std::max({limits.prompt_rows, limits.generated_rows, kLongestSpan});
  }
  // A window group gets so few pages that it runs out first.
  [[nodiscard]] int PagesOf(size_t group) const {
    return windows[group] == 0 ? pages : std::min(pages, PagedGroup::WindowPages(windows[group], longest_piece()));
  }
};

// A sequence, and what it gives when run alone with no pages or scheduler.
struct Job {
  Job(std::vector<int32_t> prompt, int max_tokens, int stop_after, const Setting& setting = {},
      std::vector<ImageSpan> spans = {})
      : tokens(std::move(prompt)),
        images(std::move(spans)),
        prompt_length(static_cast<int>(tokens.size())),
        max_length(prompt_length + max_tokens),
        next_scored(prompt_length - 1) {
    while (length() < prompt_length + stop_after) tokens.push_back(SampleFrom(Kv(setting.VariantAt(length())).back()));
    answer.assign(tokens.begin() + prompt_length, tokens.end());
    tokens.resize(prompt_length);
  }

  [[nodiscard]] int length() const { return static_cast<int>(tokens.size()); }

  [[nodiscard]] std::vector<uint64_t> Kv(int variant) const {
    std::vector<uint64_t> kv;
    for (int at = 0; at < length(); ++at) {
      const Role role = at < prompt_length ? Role::kPrompt : Role::kGenerated;
      kv.push_back(KvOf(at > 0 ? kv.back() : 0, tokens[at], role, variant) + ImageKv(images, at));
    }
    return kv;
  }

  std::vector<int32_t> tokens;  // As the scheduler should have them.
  std::vector<ImageSpan> images;
  int prompt_length;
  int max_length;
  int next_scored;
  std::vector<int32_t> answer;  // Shorter than max_length allows if it stops early.
  std::vector<int32_t> output;
  int grows_to = 0;  // 0 during a detour.
  int branches_left = 0;
  int scheduled_to = 0;  // The end of the last position that was sampled, or is in flight.
  int drafted_to = 0;    // The furthest that drafts have gone.
};

struct Totals {
  int64_t prompt_tokens = 0;
  int64_t answers = 0;
  int64_t discarded_samples = 0;
  int64_t replayed_pieces = 0;
  int64_t pages_shared_as_written = 0;
  int64_t oversized_spans = 0;
  int64_t split_causal_spans = 0;
  int64_t branches = 0;
  int64_t accepted_drafts = 0;
  int64_t rejected_drafts = 0;
  int64_t scored_prompt_tokens = 0;
};

// Drives a scheduler as the engine does, runs its plans on pages of fake KV, and checks every step.
class Simulation {
 public:
  Simulation(const Setting& setting, bool overlap, Totals& totals)
      : setting_(setting),
        limits_(setting.limits),
        overlap_(overlap),
        totals_(&totals),
        scheduler_(
            limits_, GroupsOf(setting),
            setting.states > 0 ? std::make_unique<StateGroup>(PagePool(setting.states, /*frugal=*/false)) : nullptr),
        states_(setting.states) {
    for (size_t group = 0; group < setting.windows.size(); ++group) {
      slots_.emplace_back(setting.PagesOf(group) * kPageTokens);
    }
  }

  void Add(Job job) {
    const SequenceId id = scheduler_.Add(job.tokens, job.images, Follow(job, job.next_scored, job.max_length));
    jobs_.emplace(id, std::move(job));
  }

  void RemoveAny(uint64_t choice) {
    if (!idle()) Remove(std::next(jobs_.begin(), static_cast<int>(choice % jobs_.size()))->first);
  }

  void Step() {
    if (setting_.has_drafts) Draft();
    StepPlan plan = scheduler_.Schedule();
    for (const auto check : {&Simulation::CheckBudgets, &Simulation::CheckOldestAdvances, &Simulation::CheckPageCount,
                             &Simulation::CheckWrittenPagesAreOwn, &Simulation::CheckSpansAreWhole}) {
      (this->*check)(plan);
      if (testing::Test::HasFailure()) return;
    }
    if (setting_.states > 0) AdvanceStates(plan);
    StoreKv(plan);
    CheckBundles(plan);
    CommitInFlight();
    AttendAndSample(plan);
    in_flight_ = std::move(plan);
    if (!overlap_ || std::ranges::any_of(in_flight_.pieces, &StepPiece::drafted)) CommitInFlight();
  }

  void RunToEnd() {
    while (!idle() && !testing::Test::HasFailure()) Step();
    for (size_t group = 0; group < slots_.size(); ++group) EXPECT_EQ(UsedPages(group), 0);
    EXPECT_EQ(setting_.states > 0 ? scheduler_.available(slots_.size()) : 0, setting_.states);
    EXPECT_EQ(scheduler_.waiting(), 0);
  }

  [[nodiscard]] int UsedPages(size_t group) const { return setting_.PagesOf(group) - scheduler_.available(group); }
  [[nodiscard]] bool idle() const { return jobs_.empty(); }
  [[nodiscard]] const SchedulerCounters& counters() const { return scheduler_.counters(); }

 private:
  static int End(const StepPiece& piece) { return piece.first_position + piece.count; }
  static int CertainEnd(const StepPiece& piece) { return End(piece) - piece.drafted; }

  // The answer's own tokens, with some lies among them.
  void Draft() {
    for (const DraftRoom& room : scheduler_.DraftRooms()) {
      Job& job = jobs_.at(room.sequence);
      ASSERT_TRUE(std::ranges::equal(room.known, job.tokens));
      if (random_.OneIn(3)) continue;
      std::vector<int32_t> drafts = random_.Extend({}, random_.Between(0, std::min(room.most, 18)));
      size_t next = job.output.size() + room.in_flight;
      for (int32_t& draft : drafts) {
        draft = next++ < job.answer.size() && !random_.OneIn(6) ? job.answer[next - 1] : draft;
      }
      scheduler_.Draft(room.sequence, drafts);
      job.drafted_to = std::max(job.drafted_to, job.length() + room.in_flight + static_cast<int>(drafts.size()));
    }
  }

  static std::vector<std::unique_ptr<CacheGroup>> GroupsOf(const Setting& setting) {
    std::vector<std::unique_ptr<CacheGroup>> groups;
    groups.reserve(setting.windows.size());
    for (const int window : setting.windows) {
      groups.push_back(std::make_unique<PagedGroup>(window, setting.longest_piece(),
                                                    PagePool(setting.PagesOf(groups.size()), /*frugal=*/false)));
    }
    return groups;
  }

  // The first position that a piece reads in this group.
  [[nodiscard]] int FirstSeen(const StepPiece& piece, size_t group) const {
    const int window = setting_.windows[group];
    return window > 0 ? std::max(piece.first_position - window + 1, 0) : 0;
  }

  static int32_t PageOf(const StepPlan& plan, const StepPiece& piece, size_t group, int position) {
    return plan.pages.at(group).at(piece.page_table + position / kPageTokens);
  }

  uint64_t& Slot(const StepPlan& plan, const StepPiece& piece, size_t group, int position) {
    return slots_[group].at(PageOf(plan, piece, group, position) * kPageTokens + position % kPageTokens);
  }

  Course Follow(Job& job, int first_scored, int grows_to) const {
    job.next_scored = job.scheduled_to = first_scored;
    job.grows_to = job.length() <= setting_.short_length ? std::min(grows_to, setting_.short_length + 1) : grows_to;
    return {.first_scored = first_scored, .grows_to = job.grows_to, .variant = setting_.VariantAt(job.length())};
  }

  void Continue(SequenceId id, int kept, const std::vector<int32_t>& tokens, int first_scored, int grows_to) {
    Job& job = jobs_.at(id);
    job.tokens.resize(kept);
    job.tokens.insert(job.tokens.end(), tokens.begin(), tokens.end());
    scheduler_.Continue(id, kept, tokens, Follow(job, first_scored, grows_to));
    if (id == oldest_) oldest_ = -1;
  }

  void Remove(SequenceId id) {
    scheduler_.Remove(id);
    jobs_.erase(id);
  }

  void CheckBudgets(const StepPlan& plan) {
    std::map<Role, int> rows;
    std::set<SequenceId> sequences;
    int sampled = 0;
    for (const StepPiece& piece : plan.pieces) {
      ASSERT_TRUE(jobs_.contains(piece.sequence)) << "a removed sequence is scheduled";
      ASSERT_TRUE(sequences.insert(piece.sequence).second) << "a sequence has two pieces";
      ASSERT_GT(piece.count, 0);
      ASSERT_LT(End(piece), jobs_.at(piece.sequence).max_length);
      ASSERT_LE(piece.sampled, piece.count);
      rows[piece.role] += piece.count;
      sampled += piece.sampled;
    }
    EXPECT_LE(sampled, limits_.sampled_rows);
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
    const bool waits_for_a_commit =
        job.grows_to > 0 ? job.scheduled_to + 1 == job.grows_to : job.scheduled_to == job.length();
    if (waits_for_a_commit) return;
    const auto piece = std::ranges::find(plan.pieces, id, &StepPiece::sequence);
    ASSERT_TRUE(piece != plan.pieces.end()) << "the oldest sequence is left out";
    if (id == oldest_) {
      EXPECT_EQ(piece->first_position, oldest_end_) << "the oldest sequence started again";
    }
    oldest_ = id;
    oldest_end_ = CertainEnd(*piece);
  }

  void CheckPageCount(const StepPlan& plan) {
    for (size_t group = 0; group < slots_.size(); ++group) {
      const int window = setting_.windows[group];
      int needed = 0;
      for (const auto& [id, job] : jobs_) {
        const int all = PagesFor(std::max({job.length(), job.scheduled_to + 1, job.drafted_to}));
        needed += window > 0 ? std::min(all, PagedGroup::WindowPages(window, setting_.longest_piece())) : all;
      }
      EXPECT_LE(UsedPages(group), needed) << "a page leaked";
      std::set<int32_t> read;
      for (const StepPiece& piece : plan.pieces) {
        for (int at = FirstSeen(piece, group); at < End(piece); ++at) read.insert(PageOf(plan, piece, group, at));
      }
      EXPECT_GE(UsedPages(group), std::ssize(read)) << "a page in use counts as available";
    }
  }

  // A write to a page that only the cache or a sequence outside this step holds shows when that page is next read.
  void CheckWrittenPagesAreOwn(const StepPlan& plan) {
    for (size_t group = 0; group < slots_.size(); ++group) {
      std::set<int32_t> held;
      std::map<int32_t, bool> written;  // Whether it is now full of prompt tokens, so that later prompts may share it.
      for (const StepPiece& piece : plan.pieces) {
        const bool is_prompt = piece.role == Role::kPrompt;
        for (int index = FirstSeen(piece, group) / kPageTokens; index < PagesFor(End(piece)); ++index) {
          const int32_t page = PageOf(plan, piece, group, index * kPageTokens);
          if (index >= piece.first_position / kPageTokens) {
            ASSERT_FALSE(held.contains(page)) << "a shared page is written";
            written[page] = is_prompt && index < End(piece) / kPageTokens;
          } else if (written.contains(page)) {
            ASSERT_TRUE(is_prompt && written[page]) << "an unfinished page is shared";
            ++totals_->pages_shared_as_written;
          }
          held.insert(page);
        }
      }
    }
  }

  void CheckBundles(const StepPlan& plan) {
    std::vector<std::pair<const StepPiece*, int>> rows;  // With their positions.
    for (const StepPiece& piece : plan.pieces) {
      for (int at = piece.first_position; at < End(piece) && piece.role == Role::kGenerated; ++at) {
        rows.emplace_back(&piece, at);
      }
    }
    for (int end = 0; const Bundle& bundle : plan.bundles) {
      ASSERT_GE(bundle.rows.first, std::exchange(end, bundle.rows.first + bundle.rows.count)) << "bundles overlap";
      ASSERT_TRUE(end <= std::ssize(rows) && bundle.rows.count >= 2 && bundle.rows.count <= Bundle::kMostRows);
      for (const auto& [piece, position] : std::span(rows).subspan(bundle.rows.first, bundle.rows.count)) {
        ASSERT_TRUE(bundle.pages * kPageTokens <= position && position <= bundle.last_position);
        for (size_t group = 0; group < slots_.size(); ++group) {
          for (int at = 0; at < bundle.PagesUnder(setting_.windows[group]) * kPageTokens; ++at) {
            ASSERT_EQ(Slot(plan, *piece, group, at), Slot(plan, *rows[bundle.rows.first].first, group, at));
          }
        }
      }
    }
  }

  // A fake state is the KV of its last token, which digests all before.
  void AdvanceStates(const StepPlan& plan) {
    std::map<int32_t, SequenceId> writers;
    for (const StepPiece& piece : plan.pieces) {
      ASSERT_TRUE(writers.emplace(piece.state.to, piece.sequence).second) << "two pieces write one state";
    }
    auto entry = plan.tokens.begin();
    for (const StepPiece& piece : plan.pieces) {
      ASSERT_TRUE(piece.role == Role::kGenerated || piece.first_position % kDeltaChunk == 0);
      const auto [from, to] = piece.state;
      ASSERT_TRUE(from == to || !writers.contains(from)) << "a state is read as another piece writes it";
      uint64_t state = from == StateSlots::kNone ? 0 : states_.at(from);
      for (int position = piece.first_position; position < End(piece); ++position, ++entry) {
        state = KvOf(state, *entry < 0 ? samples_.at(~*entry) : *entry, piece.role, piece.variant) +
                ImageKv(jobs_.at(piece.sequence).images, position);
        if (position < CertainEnd(piece)) states_.at(to) = state;
      }
    }
  }

  void StoreKv(const StepPlan& plan) {
    auto entry = plan.tokens.begin();
    for (const StepPiece& piece : plan.pieces) {
      for (int position = piece.first_position; position < End(piece); ++position, ++entry) {
        const int32_t token = *entry < 0 ? samples_.at(~*entry) : *entry;
        for (size_t group = 0; group < slots_.size(); ++group) {
          Slot(plan, piece, group, position) =
              KvOf(position > 0 ? Slot(plan, piece, group, position - 1) : 0, token, piece.role, piece.variant) +
              ImageKv(jobs_.at(piece.sequence).images, position);
        }
      }
      if (piece.sampled > 0) jobs_.at(piece.sequence).scheduled_to = CertainEnd(piece);
      if (piece.role == Role::kPrompt) totals_->prompt_tokens += piece.count;
      if (piece.role == Role::kGenerated && piece.count > 1 && piece.sampled == 0) ++totals_->replayed_pieces;
    }
  }

  void AttendAndSample(const StepPlan& plan) {
    samples_.clear();
    for (const StepPiece& piece : plan.pieces) {
      for (int at = End(piece) - piece.sampled; at < End(piece); ++at) {
        samples_.push_back(SampleFrom(Slot(plan, piece, 0, at)));
      }
      const auto job = jobs_.find(piece.sequence);
      if (job == jobs_.end()) continue;
      ASSERT_EQ(piece.variant, setting_.VariantAt(job->second.length()));
      const std::vector<uint64_t> kv = job->second.Kv(piece.variant);
      if (setting_.states > 0) {
        ASSERT_EQ(states_.at(piece.state.to), kv.at(CertainEnd(piece) - 1))
            << "sequence " << piece.sequence << " has another's state";
      }
      for (size_t group = 0; group < slots_.size(); ++group) {
        for (int position = FirstSeen(piece, group); position < CertainEnd(piece); ++position) {
          if (Slot(plan, piece, group, position) == kv.at(position)) continue;
          FAIL() << "sequence " << piece.sequence << " reads another token or role at position " << position
                 << " of group " << group;
        }
      }
    }
  }

  void CommitInFlight() {
    const StepPlan plan = std::exchange(in_flight_, {});
    scheduler_.Commit(plan, samples_);
    auto sample = samples_.begin();
    auto tokens_end = plan.tokens.begin();
    for (const StepPiece& piece : plan.pieces) {
      for (int position = End(piece) - piece.sampled; position < CertainEnd(piece); ++position, ++sample) {
        if (jobs_.contains(piece.sequence)) {
          Take(piece.sequence, position, *sample);
        } else {
          ++totals_->discarded_samples;
        }
      }
      tokens_end += piece.count;
      if (piece.drafted > 0) {
        Verify(piece, {tokens_end - piece.drafted, tokens_end}, {sample - 1, sample + piece.drafted});
      }
      sample += piece.drafted;
    }
  }

  void Verify(const StepPiece& piece, std::span<const int32_t> drafts, std::span<const int32_t> samples) {
    for (int i = 0; i < piece.drafted; ++i) {
      // A detour, even one that has just ended, has no use for them.
      const auto job = jobs_.find(piece.sequence);
      if (job == jobs_.end() || job->second.grows_to == 0 || job->second.scheduled_to != CertainEnd(piece) + i) return;
      if (job->second.next_scored != CertainEnd(piece) + i || job->second.length() != CertainEnd(piece) + i + 1) return;
      ++(drafts[i] == samples[i] ? totals_->accepted_drafts : totals_->rejected_drafts);
      if (drafts[i] != samples[i]) return;
      scheduler_.Accept(piece.sequence, samples[i + 1]);
      ++job->second.scheduled_to;
      if (piece.sequence == oldest_ && setting_.states == 0) ++oldest_end_;
      Take(piece.sequence, CertainEnd(piece) + i, samples[i + 1]);
    }
  }

  // A detour starts with the row that gives the answer's next token, and ends by going on with that token.
  void Take(SequenceId id, int position, int32_t token) {
    Job& job = jobs_.at(id);
    ASSERT_EQ(position, job.next_scored++) << "a position is scored twice, or not at all";
    if (position + 1 < job.prompt_length) ++totals_->scored_prompt_tokens;
    if (position + 1 < job.length()) return;
    if (job.branches_left == 0) {
      job.output.push_back(token);
      job.branches_left = job.grows_to == 0 ? random_.Between(1, 4) : 0;
    }
    if (job.output.size() == job.answer.size()) {
      EXPECT_EQ(job.output, job.answer);
      ++totals_->answers;
      return Remove(id);
    }
    if (job.grows_to == 0) return TakeDetour(id, job);

    job.tokens.push_back(token);
    const bool pauses = setting_.has_detours && token % 7 == 0;
    if (pauses) {
      scheduler_.Pause(id);
      job.grows_to = 0;
    }
    if (position + 1 == setting_.short_length) {
      Continue(id, job.length(), {}, position + 1, pauses ? 0 : job.max_length);
    }
  }

  void TakeDetour(SequenceId id, Job& job) {
    const int base = job.prompt_length + static_cast<int>(job.output.size()) - 1;
    if (--job.branches_left == 0) return Continue(id, base, {job.output.back()}, base, job.max_length);
    const int kept = random_.Between(base, std::min(job.length(), job.max_length - 2));
    const std::vector<int32_t> branch = random_.Extend({}, random_.Between(1, job.max_length - 1 - kept));
    Continue(id, kept, branch,
             random_.Between(base - 1 - (random_.OneIn(9) ? base - job.prompt_length : 0),
                             kept + static_cast<int>(branch.size()) - 1),
             0);
    ++totals_->branches;
  }

  Setting setting_;
  SchedulerLimits limits_;
  bool overlap_;
  Totals* totals_;
  Scheduler scheduler_;
  std::vector<uint64_t> states_;
  Random random_{0};
  std::map<SequenceId, Job> jobs_;
  std::vector<std::vector<uint64_t>> slots_;  // By group: [pages, kPageTokens]
  StepPlan in_flight_;
  std::vector<int32_t> samples_;  // The last step's.
  SequenceId oldest_ = -1;
  int oldest_end_ = 0;
};

// The tokens decide where spans start, so prompts that share text share spans, though not always the image or its end.
std::vector<ImageSpan> RandomSpans(Random& random, const Setting& setting, std::span<const int32_t> prompt) {
  std::vector<ImageSpan> spans;
  const int length = static_cast<int>(prompt.size());
  for (int first = 0; first < length; ++first) {
    if (prompt[first] % 19 != 0) continue;
    spans.push_back({.first = first,
                     .count = std::min(1 + prompt[first] % kLongestSpan, length - first),
                     .digest = {0, 0, 0, random.OneIn(6) ? 1U : 0U},
                     .sees_itself = setting.states == 0 && prompt[first] % 3 != 0});
    first = spans.back().end() - 1;
  }
  return spans;
}

// Starts with part of an earlier text and adds its own to `texts`. These include answers, as a chat's next turn does,
// and pages that recur after another beginning: the cache must supply neither.
Job RandomJob(Random& random, const Setting& setting, bool has_images, std::vector<std::vector<int32_t>>& texts) {
  const int kv_tokens = setting.pages * kPageTokens;
  std::vector<int32_t> prompt = texts[random.Between(0, static_cast<int>(texts.size()) - 1)];
  if (random.OneIn(2)) prompt.resize(random.Between(1, static_cast<int>(prompt.size())));
  if (random.OneIn(8)) prompt[0] = random.Between(0, kVocab - 1);
  if (random.OneIn(2)) prompt = random.Extend(std::move(prompt), random.Between(1, 2 * kPageTokens));
  if (std::ssize(prompt) > kv_tokens) prompt.resize(random.Between(kv_tokens / 2, kv_tokens));

  const int max_tokens = std::min(random.Between(1, 4 * kPageTokens), kv_tokens + 1 - static_cast<int>(prompt.size()));
  const int stop_after = random.OneIn(2) ? max_tokens : random.Between(1, max_tokens);
  Job job(prompt, max_tokens, stop_after, setting,
          has_images ? RandomSpans(random, setting, prompt) : std::vector<ImageSpan>());
  if (random.OneIn(4)) job.next_scored = random.Between(0, job.next_scored);
  prompt.insert(prompt.end(), job.answer.begin(), job.answer.end());
  texts.push_back(std::move(prompt));
  return job;
}

// The parameter says whether a step is scheduled before the last is committed.
class SchedulerTest : public testing::TestWithParam<bool> {};

Setting RandomSetting(Random& random, bool has_windows) {
  SchedulerLimits limits{.sequences = random.Between(1, 8),
                         .prompt_rows = random.OneIn(8) ? 1 : random.Between(2, has_windows ? 50 : 100),
                         .prefix_cache = !random.OneIn(5)};
  limits.generated_rows = limits.sequences + (random.OneIn(4) ? 0 : random.Between(1, 20));
  limits.sampled_rows = limits.generated_rows + kLongestSpan;
  Setting setting{.limits = limits,
                  .pages = random.Between(1, has_windows ? 40 : 24),
                  .short_length = random.OneIn(3) ? random.Between(2, 6 * kPageTokens) : 0,
                  .has_detours = random.OneIn(2)};
  if (has_windows) setting.windows = {random.Between(2, 50), random.OneIn(3) ? random.Between(2, 100) : 0};
  return setting;
}

void RunRandomJobs(bool overlap, bool has_windows, bool has_states = false) {
  Totals totals;
  SchedulerCounters counters;
  for (int seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Random random(seed);
    Setting setting = RandomSetting(random, has_windows);
    setting.limits.takes_turns = seed % 3 != 0;
    setting.limits.least_bundle_saving = seed % 5;
    setting.has_drafts = seed % 7 < 3;
    if (has_states) {
      setting.states = random.Between(StateGroup::kFewestSlots, 3 * setting.limits.sequences);
      setting.limits.prompt_rows = std::max(setting.limits.prompt_rows, kDeltaChunk);
      setting.limits.sampled_rows = std::max(setting.limits.sampled_rows, kDeltaChunk);
    }
    Simulation simulation(setting, overlap, totals);
    std::vector<std::vector<int32_t>> texts = {random.Extend({}, 3),
                                               random.Extend({}, (has_windows ? 12 : 3) * kPageTokens)};
    const int longest_pause = random.Between(1, 40);
    for (int job = 0; job < 30; ++job) {
      simulation.Add(RandomJob(random, setting, /*has_images=*/seed % 2 == 1, texts));
      for (int steps = random.Between(0, longest_pause); steps > 0 && !testing::Test::HasFailure(); --steps) {
        simulation.Step();
      }
      if (random.OneIn(8)) simulation.RemoveAny(random.Between(0, 3));
    }
    simulation.RunToEnd();
    if (testing::Test::HasFailure()) return;
    if (!setting.limits.prefix_cache) {
      EXPECT_EQ(simulation.counters().cached_tokens, 0);
    }
    counters.cached_tokens += simulation.counters().cached_tokens;
    counters.preemptions += simulation.counters().preemptions;
    counters.bundled_rows += simulation.counters().bundled_rows;
  }

  // The hard cases did occur.
  EXPECT_GT(totals.answers, 5000);
  EXPECT_GT(counters.preemptions, 100);
  EXPECT_GT(counters.cached_tokens, 10000);
  EXPECT_GT(counters.bundled_rows, 1000);
  EXPECT_GT(totals.replayed_pieces, 100);
  EXPECT_EQ(totals.pages_shared_as_written > 10, !has_states);
  EXPECT_EQ(totals.oversized_spans > 100, !has_states);
  EXPECT_GT(totals.split_causal_spans, 100);
  EXPECT_GT(totals.branches, 1000);
  EXPECT_GT(totals.accepted_drafts, 5000);
  EXPECT_GT(totals.rejected_drafts, 1000);
  EXPECT_GT(totals.scored_prompt_tokens, 10000);
  EXPECT_EQ(totals.discarded_samples > 0, overlap);
}

TEST_P(SchedulerTest, RandomJobsGiveWhatTheyGiveAlone) { RunRandomJobs(GetParam(), /*has_windows=*/false); }
TEST_P(SchedulerTest, RandomJobsGiveWhatTheyGiveAloneWithWindowGroups) {
  RunRandomJobs(GetParam(), /*has_windows=*/true);
}

TEST_P(SchedulerTest, RandomJobsGiveWhatTheyGiveAloneWithAStateGroup) {
  RunRandomJobs(GetParam(), /*has_windows=*/false, /*has_states=*/true);
}

Setting PlainSetting(int sequences, int prompt_rows, int pages, std::vector<int> windows = {0}) {
  return {.limits = {.sequences = sequences,
                     .prompt_rows = prompt_rows,
                     .generated_rows = sequences,
                     .sampled_rows = sequences},
          .pages = pages,
          .windows = std::move(windows)};
}

TEST_P(SchedulerTest, ALongSequenceHoldsOnlyItsWindowAndIsResumedFromIt) {
  constexpr int kPrompt = 100 * kPageTokens + 1;
  constexpr int kWindow = 4 * kPageTokens;
  Totals totals;
  Simulation simulation(PlainSetting(1, 50, 128, {0, kWindow}), GetParam(), totals);
  const Job job(Random(0).Extend({}, kPrompt), 20, 20);
  simulation.Add(job);
  while (totals.prompt_tokens < kPrompt) simulation.Step();
  simulation.Step();
  EXPECT_EQ(simulation.UsedPages(0), PagesFor(kPrompt));
  EXPECT_EQ(simulation.UsedPages(1), PagesFor(kWindow + PagedGroup::kRewindTokens) + 1);
  simulation.Add(job);
  simulation.RunToEnd();
  EXPECT_EQ(totals.prompt_tokens, kPrompt + 1);
}

TEST(PagePoolTest, AFrugalPoolTouchesFewPagesHoweverManyPromptsItSees) {
  for (const bool frugal : {false, true}) {
    PagePool pool(5000, frugal);
    int32_t highest = 0;
    for (uint64_t prompt = 0; prompt < 4000; ++prompt) {
      const int32_t page = pool.Allocate();
      pool.Publish(page, {prompt});
      pool.Release(page);
      highest = std::max(highest, page);
    }
    EXPECT_EQ(highest, frugal ? 256 : 3999);
    EXPECT_TRUE(pool.Find({3800}));
  }
}

TEST_P(SchedulerTest, APrefixThatAllRowsShareIsComputedOnce) {
  constexpr int kRows = 20;
  constexpr int kPrefix = 5 * kPageTokens;
  constexpr int kOwn = 7;
  for (const int sequences : {1, 4, kRows}) {
    for (const int prompt_rows : {1, 17, 4096}) {
      SCOPED_TRACE(testing::Message() << sequences << " sequences, " << prompt_rows << " prompt rows");
      Totals totals;
      Simulation simulation(PlainSetting(sequences, prompt_rows, 16, {0, 2 * kPageTokens}), GetParam(), totals);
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

TEST_P(SchedulerTest, RowsOfOnePrefixAreBundledInAnyOrder) {
  constexpr int kRows = 24;
  constexpr int kAnswer = 9;
  Totals totals;
  Setting setting = PlainSetting(kRows, 4096, 400);
  setting.limits.least_bundle_saving = 1;
  Simulation simulation(setting, GetParam(), totals);
  Random random(0);
  const std::vector prefixes = {random.Extend({}, 200), random.Extend({}, 300), std::vector<int32_t>()};
  for (int row = 0; row < kRows; ++row) simulation.Add(Job(random.Extend(prefixes[row % 3], 20), kAnswer, kAnswer));
  simulation.RunToEnd();
  EXPECT_EQ(simulation.counters().bundled_rows, 2 * kRows / 3 * (kAnswer - 1));
}

Setting HybridSetting(int sequences, int prompt_rows) {
  Setting setting = PlainSetting(sequences, prompt_rows, 400);
  setting.states = StateGroup::SlotsFor(sequences) + 1;
  setting.limits.sampled_rows += kDeltaChunk;
  return setting;
}

TEST_P(SchedulerTest, ASnapshotMakesASharedPrefixCostOnePass) {
  constexpr int kRows = 20;
  constexpr int kPrefix = 5 * kPageTokens;
  for (const int sequences : {1, 4, kRows}) {
    for (const int prompt_rows : {16, 37, 4096}) {
      for (const int own : {1, 40}) {
        SCOPED_TRACE(testing::Message() << sequences << " sequences, " << prompt_rows << " prompt rows, " << own);
        Totals totals;
        Simulation simulation(HybridSetting(sequences, prompt_rows), GetParam(), totals);
        Random random(0);
        const std::vector<int32_t> prefix = random.Extend({}, kPrefix);
        for (int row = 0; row < kRows; ++row) simulation.Add(Job(random.Extend(prefix, own), 5, 5));
        simulation.RunToEnd();
        EXPECT_EQ(totals.prompt_tokens, kPrefix + kRows * own);
      }
    }
  }
}

TEST_P(SchedulerTest, AChatsNextTurnResumesNearTheEndOfTheLastPrompt) {
  Totals totals;
  Setting setting = HybridSetting(1, 64);
  setting.limits.takes_turns = true;
  Simulation simulation(setting, GetParam(), totals);
  Random random(0);
  std::vector<int32_t> history = random.Extend({}, 100);
  for (int turn = 0; turn < 10; ++turn) {
    const int64_t before = totals.prompt_tokens;
    simulation.Add(Job(random.Extend(history, 4), 5, 5));
    simulation.RunToEnd();
    EXPECT_LE(totals.prompt_tokens - before, turn == 0 ? 104 : 50 + 8 + kPageTokens);
    history = random.Extend(history, 50);
  }
}

TEST(StateGroupTest, BranchesOfARecurrentSequenceGoBackToTheirRootOnly) {
  std::vector<std::unique_ptr<CacheGroup>> groups;
  groups.push_back(std::make_unique<PagedGroup>(0, 64, PagePool(16, /*frugal=*/false)));
  Scheduler scheduler({.sequences = 1, .prompt_rows = 64, .generated_rows = 8, .sampled_rows = 16}, std::move(groups),
                      std::make_unique<StateGroup>(PagePool(StateGroup::kFewestSlots, /*frugal=*/false)));
  const auto run = [&] {
    std::vector<int32_t> computed;
    for (StepPlan plan = scheduler.Schedule(); !plan.empty(); plan = scheduler.Schedule()) {
      computed.insert(computed.end(), plan.tokens.begin(), plan.tokens.end());
      scheduler.Commit(plan, std::vector<int32_t>(8));
    }
    return computed;
  };
  const SequenceId id = scheduler.Add(std::vector<int32_t>(50, 9), {}, {.first_scored = 49});
  EXPECT_EQ(std::ssize(run()), 50);
  const auto branch = [&](int kept, const std::vector<int32_t>& tokens) {
    scheduler.Continue(id, kept, tokens, {.first_scored = kept});
    return run();
  };
  EXPECT_EQ(branch(50, {1, 2, 3}), (std::vector{1, 2, 3}));
  EXPECT_EQ(branch(53, {4}), (std::vector{4}));
  EXPECT_EQ(branch(51, {5}), (std::vector{1, 5}));
  EXPECT_EQ(branch(50, {6}), (std::vector{6}));
}

TEST(StateGroupTest, AProvisionalCourseGoesBackOnlyToItsStart) {
  std::vector<std::unique_ptr<CacheGroup>> groups;
  groups.push_back(std::make_unique<PagedGroup>(0, 64, PagePool(16, /*frugal=*/false)));
  Scheduler scheduler({.sequences = 1, .prompt_rows = 64, .generated_rows = 8, .sampled_rows = 16}, std::move(groups),
                      std::make_unique<StateGroup>(PagePool(StateGroup::kFewestSlots, /*frugal=*/false)));
  const SequenceId id = scheduler.Add(std::vector<int32_t>(50, 9), {}, {49, 54, 0, /*is_provisional=*/true});
  for (int length = 50; length < 70; length += 2) {
    int computed = 0;
    for (StepPlan plan = scheduler.Schedule(); !plan.empty(); plan = scheduler.Schedule()) {
      computed += static_cast<int>(plan.tokens.size());
      scheduler.Commit(plan, std::vector<int32_t>(8));
    }
    EXPECT_EQ(computed, (length == 50 ? 50 : 2) + 3);
    scheduler.Continue(id, length + 1, std::vector{7}, {length + 1, length + 6, 0, /*is_provisional=*/true});
  }
}

TEST_P(SchedulerTest, APrefixHitEndsBeforeAnImageThatItCannotCover) {
  constexpr int kImageEnd = 3 * kPageTokens + 4;
  const auto cached_tokens = [&](uint64_t second_image, int second_length) {
    Totals totals;
    Simulation simulation(PlainSetting(1, 7, 16), GetParam(), totals);
    for (const auto& [image, length] : {std::pair(uint64_t{0}, 5 * kPageTokens), {second_image, second_length}}) {
      const ImageSpan span{.first = 20, .count = kImageEnd - 20, .digest = {0, 0, 0, image}, .sees_itself = true};
      simulation.Add(Job(std::vector<int32_t>(length, 1), 1, 1, {}, {span}));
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
  Simulation simulation(PlainSetting(1, 100, 4), GetParam(), totals);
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
