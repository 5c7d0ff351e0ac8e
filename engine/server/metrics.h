#ifndef ROTE_ENGINE_SERVER_METRICS_H_
#define ROTE_ENGINE_SERVER_METRICS_H_

#include <cstdint>
#include <map>
#include <string>

#include "engine/server/dispatcher.h"

namespace rote {

// In Prometheus's text format. `responses` counts them by their status.
std::string FormatMetrics(const EngineState& engine, int requests, const std::map<int, int64_t>& responses);

}  // namespace rote

#endif  // ROTE_ENGINE_SERVER_METRICS_H_
