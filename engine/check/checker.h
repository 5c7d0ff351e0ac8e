#ifndef ROTE_ENGINE_CHECK_CHECKER_H_
#define ROTE_ENGINE_CHECK_CHECKER_H_

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "engine/check/suite.h"
#include "engine/check/verdict.h"
#include "engine/engine.h"

namespace rote {

inline constexpr float kDefaultTolerance = 0.25F;  // In nats.

struct CaseRun {
  Request request;  // Without its tiles, once it is judged.
  Result result;    // Its error may be that the request could not be made.
  Verdict verdict;
  std::optional<float> gap;  // The widest, if the recorded tokens and today's were fed to the model.
};

struct CheckSettings {
  EngineOptions engine;
  int context = 0;
  Platform platform;
  float tolerance = kDefaultTolerance;
  ImageAccess images;
};

// Answers and judges each case. `on_progress` gets the number answered after each step.
std::vector<CaseRun> RunCases(std::span<const Case> cases, const RequestFields& defaults, const Model& model,
                              Backend& backend, const CheckSettings& settings,
                              const std::function<void(size_t answered)>& on_progress);

}  // namespace rote

#endif  // ROTE_ENGINE_CHECK_CHECKER_H_
