// Finds the results of sites that int8 quantizes although no site reads them.
#pragma once

#include "precision/sites.h"

namespace ovb::precision {

// `constant` says for each layer whether it follows from constants alone.
std::vector<Tail> find_tails(const Network& network, const std::vector<Site>& sites, const std::vector<bool>& constant);

}  // namespace ovb::precision
