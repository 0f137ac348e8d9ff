// Puts a function of ours in the place of one that another library exports.
#pragma once

namespace ovb::platform {

// From then on, every library's calls of `original` reach `replacement`, also those of libraries that are loaded later.
// `original` itself stays callable through its address. False if the system does not allow it.
bool redirect(void* original, void* replacement);

}  // namespace ovb::platform
