#include "function/shapes.h"

#include <algorithm>
#include <array>
#include <tuple>

namespace ovb::function {
namespace {

constexpr size_t kMaxFamilies = 64;
constexpr size_t kShapesBeforeDynamic = 3;
// Guards can split a range, say at a length of one, and each part needs a plan.
constexpr int kMaxGeneralisations = 4;
constexpr int64_t kLeadOfCommonShape = 50;
constexpr int kMaxPatience = 12;
constexpr int64_t kLargestSize = 1 << 24;

// Irregular steps, so that no two sizes move in proportion by chance.
constexpr std::array<int64_t, 13> kProbeSteps{1, 6, 3, 11, 4, 13, 2, 9, 7, 5, 12, 8, 10};
constexpr size_t kProbeCount = 4;

std::vector<std::vector<Ints>> make_probes(const std::vector<VaryingSize>& varying, std::span<const Tensor> tensors) {
  std::vector<std::vector<Ints>> probes(kProbeCount);
  for (size_t probe = 0; probe < kProbeCount; ++probe) {
    for (const Tensor& tensor : tensors) probes[probe].emplace_back(sizes(tensor).begin(), sizes(tensor).end());
    // Sizes that are declared alike and traced alike, such as those of ids and their mask, move together.
    std::map<std::tuple<int64_t, int64_t, int64_t, size_t>, size_t> groups;
    for (const auto& [input, dim, low, high] : varying) {
      const int64_t traced = tensors[input].sizes[dim];
      const auto earlier =
          static_cast<size_t>(std::ranges::count_if(varying, [&, input = input, dim = dim](const VaryingSize& other) {
            return other.input == input && other.dim < dim && tensors[input].sizes[other.dim] == traced;
          }));
      const size_t group = groups.try_emplace({traced, low, high, earlier}, groups.size()).first->second;
      const int64_t step = kProbeSteps.at((group * kProbeCount + probe) % kProbeSteps.size());
      // A size of one takes shortcuts through libtorch that say nothing about the other sizes.
      const int64_t least = std::min(std::max<int64_t>(low, 2), high);
      const int64_t start = std::max(least, std::min(traced, high - std::ssize(kProbeSteps)));
      probes[probe][input][dim] = start + step % (high - start + 1);
    }
  }
  return probes;
}

bool names(const std::string& argument, const trace::Input& input) {
  const bool inside = input.name.starts_with(argument + ".") || input.name.starts_with(argument + "[");
  return input.position == argument || input.name == argument || inside;
}

[[noreturn]] void refuse_unknown(const std::string& argument, const std::vector<trace::Input>& inputs) {
  std::string listed;
  for (const trace::Input& input : inputs) listed += (listed.empty() ? "" : ", ") + input.name;
  throw Error(OVB_CODE_INVALID_ARGUMENT,
              text("`dynamic` names the argument `", argument, "`, but the tensor inputs are: ", listed, "."));
}

}  // namespace

void require_declared_input(const Options& options, const std::vector<trace::Input>& inputs) {
  for (const DynamicSize& size : options.dynamic) {
    if (std::ranges::any_of(inputs, [&](const trace::Input& input) { return names(size.argument, input); })) return;
  }
  if (!options.dynamic.empty()) refuse_unknown(options.dynamic.front().argument, inputs);
}

Ints all_sizes(std::span<const Tensor> tensors) {
  Ints out;
  for (const Tensor& tensor : tensors) out.insert(out.end(), tensor.sizes, tensor.sizes + tensor.rank);
  return out;
}

Request declared_request(const Options& options, const std::vector<trace::Input>& inputs,
                         std::span<const Tensor> tensors, bool symbolic_host, bool strict) {
  Request request{.declared = true};
  for (const auto& [argument, dim, low, high] : options.dynamic) {
    bool found = false;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::string& name = inputs[i].name;
      if (!names(argument, inputs[i])) continue;
      found = true;
      const int64_t axis = dim < 0 ? dim + tensors[i].rank : dim;
      if (axis < 0 || axis >= tensors[i].rank) {
        throw Error(OVB_CODE_INVALID_ARGUMENT,
                    text("`dynamic` names size ", dim, " of `", name, "`, but that input is ", describe(tensors[i]),
                         ". Name one of its dimensions."));
      }
      const int64_t size = tensors[i].sizes[axis];
      if (size < low || size > high) {
        if (!strict) return {};
        throw Error(OVB_CODE_INVALID_ARGUMENT, text("Expected size ", dim, " of `", name, "` to be from ", low, " to ",
                                                    high, ", as `dynamic` says, but found ", size, "."));
      }
      if (low < high) request.sizes.push_back({i, static_cast<size_t>(axis), low, high});
    }
    if (!found && strict) refuse_unknown(argument, inputs);
  }
  if (request.sizes.empty()) return {};
  if (!symbolic_host) request.probes = make_probes(request.sizes, tensors);
  return request;
}

ShapeHistory::Family& ShapeHistory::family(std::span<const Tensor> tensors) {
  Ints key;
  for (const Tensor& tensor : tensors) key.insert(key.end(), {tensor.dtype, tensor.rank});
  if (families_.size() >= kMaxFamilies && !families_.contains(key)) families_.clear();
  const auto [place, is_new] = families_.try_emplace(key);
  if (is_new) {
    place->second.first = all_sizes(tensors);
    place->second.varies.resize(place->second.first.size());
  }
  return place->second;
}

Request ShapeHistory::traced(std::span<const Tensor> tensors, Request declared, bool symbolic_host,
                             bool has_static_plan) {
  Family& calls = family(tensors);
  const Ints now = all_sizes(tensors);
  for (size_t i = 0; i < now.size(); ++i) calls.varies[i] = calls.varies[i] || now[i] != calls.first[i];
  const bool repeated = calls.seen.contains(now);
  if (calls.seen.size() < kShapesBeforeDynamic) calls.seen.insert(now);
  // A side trace runs the model's code once more, so a first trace has to show that it has no other effects.
  if (calls.traces++ == 0 || calls.generalisations >= kMaxGeneralisations || now == promoted_) return {};
  if (declared.declared) return declared;

  const bool second_shape = symbolic_host && has_static_plan && repeated && now != calls.first;
  if (calls.seen.size() < kShapesBeforeDynamic && !second_shape) return {};
  Request request;
  size_t position = 0;
  for (size_t input = 0; input < tensors.size(); ++input) {
    for (size_t dim = 0; dim < sizes(tensors[input]).size(); ++dim, ++position) {
      // Where the length varies the batch soon does, and a symbol for it now saves a compile then.
      const bool is_batch = symbolic_host && dim == 0 && tensors[input].rank > 1;
      if ((calls.varies[position] || is_batch) && now[position] > 0)
        request.sizes.push_back({input, dim, 1, kLargestSize});
    }
  }
  return request;
}

void ShapeHistory::generalised(std::span<const Tensor> tensors) { ++family(tensors).generalisations; }

bool ShapeHistory::is_common(std::span<const Tensor> tensors) {
  Ints now = all_sizes(tensors);
  if (lead_ == 0) leader_ = now;
  lead_ += now == leader_ ? 1 : -1;
  if (lead_ < kLeadOfCommonShape << std::min(patience_, kMaxPatience) || now == promoted_) return false;
  lead_ = 0;
  promoted_ = std::move(now);
  return true;
}

bool ShapeHistory::wants_static(std::span<const Tensor> tensors) const {
  return !promoted_.empty() && all_sizes(tensors) == promoted_;
}

}  // namespace ovb::function
