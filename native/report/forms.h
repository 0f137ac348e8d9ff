// The three forms of a report. docs/reports.md describes them.
#pragma once

#include "report/view.h"

namespace ovb::report {

std::string to_table(const View& view);
std::string to_json(const View& view);
std::string to_html(const View& view);  // One page that needs no other file and runs no script.

}  // namespace ovb::report
