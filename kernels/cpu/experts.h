#ifndef ROTE_KERNELS_CPU_EXPERTS_H_
#define ROTE_KERNELS_CPU_EXPERTS_H_

#include <span>
#include <vector>

#include "kernels/cpu/ops.h"

namespace rote::cpu {

// Sorts a step's rows by the experts that they choose, so that each chosen expert's weights are read once.
class ExpertMixer {
 public:
  void Reserve(BufferPool& pool, std::span<const WorkLimits> stacks);

  void Route(Workers& workers, Matrix normalised, const Experts& experts);
  // After Route, adds to each row of `stream` its chosen experts' outputs, likeliest first, and then the shared one's.
  void Add(Workers& workers, Matrix normalised, const Experts& experts, Matrix stream);

 private:
  struct Choice {
    int expert = 0;
    float weight = 0;
    int place = 0;  // Among the sorted rows.
  };

  static void Choose(std::span<const float> logits, bool renormalises, std::span<Choice> choices);
  void SortChoices(ExpertShape shape);

  Buffer logits_;
  Buffer sorted_;  // Each choice's input, and later its output.
  Buffer gate_up_;
  Buffer gated_;
  std::vector<Choice> choices_;  // [rows, chosen]
  std::vector<int> places_;      // By expert.
  std::vector<RowGroup> groups_;
};

}  // namespace rote::cpu

#endif  // ROTE_KERNELS_CPU_EXPERTS_H_
