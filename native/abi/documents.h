// The JSON documents of docs/host-protocol.md, to and from the core's types.
#pragma once

#include "function/function.h"

namespace ovb::abi {

struct Beginning {
  std::vector<trace::Input> inputs;
  bool symbolic_host = false;
  bool for_export = false;
  function::Code code = function::Code::eager;
  bool sideless = false;
};

struct OpCall {
  Node node;
  Ints literals;
};

Beginning read_beginning(std::string_view json);
OpCall read_call(std::string_view json);
trace::Return read_return(std::string_view json);
trace::Ending read_ending(std::string_view json);
Fallback read_fallback(std::string_view json);

std::string write_request(int64_t ticket, const function::Request& request, bool symbolic_host, bool races);
std::string write_poll(const Ints& tickets, const std::optional<std::string>& warning);
std::string write_plan(const plan::Plan& plan);

}  // namespace ovb::abi
