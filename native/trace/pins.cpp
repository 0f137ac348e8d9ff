#include "trace/pins.h"

#include <algorithm>
#include <array>

#include "trace/signature.h"

namespace ovb::trace {
namespace {

struct Symbol {
  std::string name;
  int64_t traced = 0;
  Range range;
};

std::vector<Symbol> find_symbols(const Trace& trace) {
  std::vector<Symbol> symbols;
  for (const std::optional<SymbolSource>& source : symbol_sources(trace)) {
    Symbol& symbol = symbols.emplace_back();
    if (!source) continue;
    const External& input = trace.externals[source->input];
    symbol = {text("size ", source->dim, " of `", input.name, "`"), trace.graph[input.value].shape[source->dim].hint(),
              source->range};
  }
  return symbols;
}

// A size near the traced one or near an end of its range at which the condition fails, given the other `values`.
std::optional<int64_t> find_failure(const Size& condition, Ints values, size_t index, const Symbol& symbol) {
  constexpr int64_t kNear = 32;
  const auto low = static_cast<int64_t>(symbol.range.low);
  const auto high = static_cast<int64_t>(symbol.range.high);
  for (const int64_t centre : {symbol.traced, low, high}) {
    for (int64_t size = std::max(low, centre - kNear); size <= std::min(high, centre + kNear); ++size) {
      values[index] = size;
      if (condition.evaluate(values) == 0) return size;
    }
  }
  return std::nullopt;
}

// Moves one symbol at a time, with the others as traced, then at their least and then at their greatest.
std::optional<Fallback> find_pin(const Guard& guard, const std::vector<Symbol>& symbols) {
  std::array<Ints, 3> starts;
  for (const Symbol& symbol : symbols) {
    starts[0].push_back(symbol.traced);
    starts[1].push_back(symbol.name.empty() ? 0 : static_cast<int64_t>(symbol.range.low));
    starts[2].push_back(symbol.name.empty() ? 0 : static_cast<int64_t>(symbol.range.high));
  }
  for (const Ints& values : starts) {
    for (size_t index = 0; index < symbols.size(); ++index) {
      const Symbol& symbol = symbols[index];
      const auto size = symbol.name.empty() ? std::nullopt : find_failure(guard.condition, values, index, symbol);
      if (!size) continue;
      Fallback pin = guard.place;
      pin.cause = text("it pins ", symbol.name, ": traced at ", symbol.traced, ", the graph does not hold at ", *size,
                       " (it needs ", guard.condition, ")");
      pin.remedy = "narrow that range in `dynamic`, or make the code independent of that size";
      return pin;
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<Fallback> find_pins(const Trace& trace, std::span<const Guard> guards) {
  const std::vector<Symbol> symbols = find_symbols(trace);
  std::vector<Fallback> pins;
  for (const Guard& guard : guards) {
    if (std::optional<Fallback> pin = find_pin(guard, symbols)) pins.push_back(std::move(*pin));
  }
  return pins;
}

}  // namespace ovb::trace
