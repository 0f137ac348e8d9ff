#include "base/log.h"

#include <atomic>
#include <utility>

namespace ovb::log {
namespace {

constexpr size_t kMaxWaiting = 256;  // A host need not take them.

int32_t waiting_threads = 0;

class Queue {
 public:
  Queue() = default;
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() { take(); }

  void add(Message message) {
    if (messages_.empty()) ++std::atomic_ref(waiting_threads);
    if (messages_.size() < kMaxWaiting) messages_.push_back(std::move(message));
  }

  std::vector<Message> take() {
    if (!messages_.empty()) --std::atomic_ref(waiting_threads);
    return std::exchange(messages_, {});
  }

 private:
  std::vector<Message> messages_;
};

Queue& queue() {
  thread_local Queue instance;
  return instance;
}

}  // namespace

void debug(std::string text) { queue().add({Level::debug, std::move(text)}); }
void info(std::string text) { queue().add({Level::info, std::move(text)}); }
void warning(std::string text) { queue().add({Level::warning, std::move(text)}); }

std::vector<Message> take() { return queue().take(); }

const int32_t* waiting() { return &waiting_threads; }

}  // namespace ovb::log
