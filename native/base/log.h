// Messages for the host's log. The ABI has no callbacks, so each waits until its thread is back in the host.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ovb::log {

enum class Level : uint8_t { debug, info, warning };

struct Message {
  Level level = Level::info;
  std::string text;
};

// Not for what happens on every call. Hosts show warnings even where nobody has set up logging.
void debug(std::string text);
void info(std::string text);
void warning(std::string text);

// This thread's messages, oldest first.
std::vector<Message> take();

// The number of threads that have messages waiting. Reading it is all that a call pays for logging.
const int32_t* waiting();

}  // namespace ovb::log
