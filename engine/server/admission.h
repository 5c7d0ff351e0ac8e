#ifndef ROTE_ENGINE_SERVER_ADMISSION_H_
#define ROTE_ENGINE_SERVER_ADMISSION_H_

#include <cstddef>
#include <memory>
#include <mutex>

namespace rote {

// Bounds the requests in progress, by their number and by the memory that they hold. Thread-safe. It throws Refusal.
class Admission {
 public:
  // One request's place, from before its body is read until its answer is made.
  class Pass {
   public:
    explicit Pass(Admission& admission);
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass();

    void Hold(size_t bytes);

   private:
    Admission* admission_;
    size_t bytes_ = 0;
  };

  Admission(int most_requests, size_t most_bytes) : most_requests_(most_requests), most_bytes_(most_bytes) {}

  // No pass is given from now on.
  void Close();
  void RefuseIfClosed() const;
  [[nodiscard]] int requests() const;

 private:
  int most_requests_;
  size_t most_bytes_;
  mutable std::recursive_mutex mutex_;
  int requests_ = 0;
  size_t bytes_ = 0;
  bool is_closed_ = false;
};

}  // namespace rote

#endif  // ROTE_ENGINE_SERVER_ADMISSION_H_
