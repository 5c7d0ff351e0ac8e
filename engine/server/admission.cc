#include "engine/server/admission.h"

#include <fmt/core.h>

#include "engine/server/refusal.h"

namespace rote {

Admission::Pass::Pass(Admission& admission) : admission_(&admission) {
  const std::scoped_lock lock(admission.mutex_);
  admission.RefuseIfClosed();
  if (admission.requests_ >= admission.most_requests_) {
    throw Refusal(429, "queue_full",
                  fmt::format("{} requests are in progress; try again, or raise --max-queue", admission.requests_));
  }
  ++admission.requests_;
}

Admission::Pass::~Pass() {
  const std::scoped_lock lock(admission_->mutex_);
  --admission_->requests_;
  admission_->bytes_ -= bytes_;
}

void Admission::Pass::Hold(size_t bytes) {
  const std::scoped_lock lock(admission_->mutex_);
  const size_t most = admission_->most_bytes_;
  if (bytes_ + bytes > most) {
    throw Refusal(413, "request_too_large",
                  fmt::format("the request would take over {} of memory; split it", FormatBytes(most)));
  }
  if (admission_->bytes_ + bytes > most) {
    throw Refusal(429, "queue_full", fmt::format("the requests in progress hold {}; try again", FormatBytes(most)));
  }
  bytes_ += bytes;
  admission_->bytes_ += bytes;
}

void Admission::Close() {
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
}

void Admission::RefuseIfClosed() const {
  const std::scoped_lock lock(mutex_);
  if (is_closed_) throw Refusal(503, "shutting_down", "the server is shutting down");
}

int Admission::requests() const {
  const std::scoped_lock lock(mutex_);
  return requests_;
}

}  // namespace rote
