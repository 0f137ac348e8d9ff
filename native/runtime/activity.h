// Keeps calls into OpenVINO away from the two times at which they hang or crash: after a fork, and during exit.
#pragma once

#include <cstdint>
#include <new>

namespace ovb::runtime {

// True in a process that was forked after its parent had used OpenVINO. OpenVINO's threads do not exist there.
bool is_forked();

// Marks this thread as being inside OpenVINO. Exit waits for it to leave.
class Activity {
 public:
  Activity();                                    // Throws Error if the call cannot be made safely.
  explicit Activity(std::nothrow_t /*unused*/);  // Is false if the call cannot be made safely.
  Activity(const Activity&) = delete;
  Activity& operator=(const Activity&) = delete;
  ~Activity();

  explicit operator bool() const { return allowed_; }

 private:
  bool allowed_;
};

// Exit handlers run in reverse order, so this is called again after OpenVINO may have added some of its own.
void wait_for_activity_at_exit();

}  // namespace ovb::runtime
