// Attention, and the fused fast paths of MultiheadAttention and TransformerEncoderLayer.
#include <cmath>

#include "lower/call.h"
#include "lower/ops/arithmetic.h"
#include "lower/ops/estimates.h"
#include "lower/ops/layers.h"
#include "lower/ops/movement.h"
#include "lower/ops/reductions.h"

namespace ovb::lower {
namespace {

// Each tensor is [batch, heads, length, features].
struct Heads {
  Value query;
  Value key;
  Value value;
};

Value default_scale(const Value& query) {
  const Size features = query.size(-1);
  if (!features.is_static()) return 1.0 / sqrt(cast(query.builder().size(features), DType::f32));
  return query.builder().scalar(DType::f32, 1 / std::sqrt(static_cast<double>(features.value())));
}

// `bias` is added to the scores, and must leave each row a score above -inf.
Value attend(const Heads& heads, const Value& bias, const Value& scale, bool causal) {
  Builder& builder = heads.query.builder();
  for (const Value& x : {heads.query, heads.key, heads.value}) require_finite(x);
  Shape shape = heads.query.shape();
  shape.back() = heads.value.size(-1);
  const Range range = product_range(heads.query, heads.key).tame() ? with_zero(heads.value) : Range{};
  return builder.emit("ScaledDotProductAttention", 13,
                      {heads.query, heads.key, heads.value, bias ? bias : builder.scalar(DType::f32, 0), scale},
                      {{"causal", causal}}, {DType::f32, shape, range});
}

Value repeat_heads(const Value& x, const Size& heads) {
  const Shape shape = x.shape();
  if (shape[1] == heads) return x;
  const Value repeated = expand(unsqueeze(x, 2), {shape[0], shape[1], floor_div(heads, shape[1]), shape[2], shape[3]});
  return reshape(repeated, {shape[0], heads, shape[2], shape[3]});
}

// PyTorch turns a boolean mask into zeros and -inf before the op sees it.
bool is_from_booleans(const Value& bias) {
  const auto is_plain = [](const Value& x) { return constant_number(x).value_or(kNaN) < kInfinity; };
  return bias.layer().type == "Select" && is_plain(bias.input(1)) && is_plain(bias.input(2));
}

// The arguments that flash attention and its backward op share.
struct Flash {
  explicit Flash(const Call& call) : causal(call.flag("is_causal")) {
    if (call.number("dropout_p") > 0)
      throw Declined("dropout needs PyTorch's random stream", "call eval() on the model");
    const Value query = call.tensor("query");
    heads = {query, repeat_heads(call.tensor("key"), query.size(1)), repeat_heads(call.tensor("value"), query.size(1))};
    scale = call.has("scale") ? call.operand("scale", DType::f32) : default_scale(query);
    mask = call.optional_tensor("attn_mask");
    if (mask && mask.dtype() == DType::boolean) mask = where(mask, 0.0, -kInfinity);
    keeps_every_row = !mask || is_representable(mask);
    if (!keeps_every_row && !is_from_booleans(mask))
      call.builder().require(mask < kInfinity, "its mask holds NaN or +inf");
  }

  Value bias() const {
    if (!causal) return mask;
    Builder& builder = scale.builder();
    const Value seen = iota(builder, heads.key.size(2)) <= unsqueeze(iota(builder, heads.query.size(2)), 1);
    return where(seen, mask ? Operand(mask) : 0.0, -kInfinity);
  }

  Value output() const {
    // Plugins disagree on which corner the diagonal of an oblong causal mask starts from.
    if (!mask && (!causal || heads.query.size(2) == heads.key.size(2))) return attend(heads, {}, scale, causal);
    const Value added = bias();
    if (keeps_every_row) return attend(heads, added, scale, false);
    // A row that is masked entirely gives zeros.
    const Value kept = unsqueeze(any(added > -kInfinity, {-1}, false), -1);
    return attend(heads, where(kept, added, 0.0), scale, false) * cast(kept, DType::f32);
  }

  Value scores() const { return affine(matmul(heads.query, transpose(heads.key, 2, 3)) * scale, {}, bias()); }

  Heads heads;
  Value scale;
  Value mask;
  bool causal;
  bool keeps_every_row;
};

// The second result is what the backward op reads.
Lowered flash_attention(const Call& call) {
  const Flash flash(call);
  if (!call.used(1)) return flash.output();
  const Value total = logsumexp(flash.scores(), {-1}, false);
  return {flash.output(), flash.keeps_every_row ? total : where(equal(total, -kInfinity), 0, total)};
}

// The gradient of `repeat_heads`.
Value merge_heads(const Value& x, const Shape& shape) {
  return sum(reshape(x, {shape[0], shape[1], floor_div(x.size(1), shape[1]), shape[2], shape[3]}), {2}, false);
}

Lowered flash_attention_backward(const Call& call) {
  const Flash flash(call);
  const Value gradient = call.tensor("grad_out");
  const Value weights = exp(flash.scores() - unsqueeze(call.tensor("logsumexp"), -1));
  const Value of_weights = matmul(gradient, transpose(flash.heads.value, 2, 3));
  const Value of_scores = weights * (of_weights - sum(gradient * call.tensor("out"), {-1}, true)) * flash.scale;
  return {matmul(of_scores, flash.heads.key),
          merge_heads(matmul(transpose(of_scores, 2, 3), flash.heads.query), call.shape(1)),
          merge_heads(matmul(transpose(weights, 2, 3), gradient), call.shape(2))};
}

// In the fast paths any mask is boolean, and true hides a key.
Value fast_path_bias(const Call& call) {
  if (!call.has("mask")) return {};
  constexpr int64_t kKeyPadding = 1;
  Value hidden = cast(call.tensor("mask"), DType::boolean);
  if (hidden.rank() == 2 && call.has("mask_type") && call.integer("mask_type") == kKeyPadding) {
    hidden = reshape(hidden, {hidden.size(0), 1, 1, hidden.size(1)});
  }
  call.builder().require(~all(hidden, {-1}, false), "its mask hides every key from some query, which gives NaN");
  return where(hidden, -kInfinity, 0.0);
}

// Three products cost less than one whose result must then be taken apart.
Heads project(const Call& call, const Heads& inputs, int64_t count) {
  const int64_t width = call.integer("embed_dim");
  const std::vector<Value> weights = split(call.tensor("qkv_weight"), 0, {width, width, width});
  const std::vector<Value> biases = split(call.tensor("qkv_bias"), 0, {width, width, width});
  const auto heads = [&](const Value& x, size_t i) {
    return transpose(reshape(linear(x, weights[i], biases[i]), {x.size(0), x.size(1), count, width / count}), 1, 2);
  };
  return {heads(inputs.query, 0), heads(inputs.key, 1), heads(inputs.value, 2)};
}

Value join_heads(const Call& call, const Value& x) {
  const Value joined = reshape(transpose(x, 1, 2), {x.size(0), x.size(2), x.size(1) * x.size(3)});
  return linear(joined, call.tensor("proj_weight"), call.tensor("proj_bias"));
}

Lowered multi_head_attention(const Call& call) {
  if (element_count(call.shape()) == 0) throw Declined("its input is empty");
  const Heads heads =
      project(call, {call.tensor("query"), call.tensor("key"), call.tensor("value")}, call.integer("num_head"));
  const Value bias = fast_path_bias(call);
  const Value scale = default_scale(heads.query);
  if (call.result_count() == 1 || !call.used(1)) return join_heads(call, attend(heads, bias, scale, false));

  const Value scores = matmul(heads.query * scale, transpose(heads.key, 2, 3));
  Value weights = softmax(bias ? scores + bias : scores, -1);
  if (scores.finite()) weights = call.builder().bounded(weights, {0, 1});
  return {join_heads(call, matmul(weights, heads.value)),
          call.flag("average_attn_weights") ? mean(weights, {1}, false) : weights};
}

Lowered encoder_layer(const Call& call) {
  if (element_count(call.shape()) == 0) return call.tensor("src");
  const auto norm = [&](const Value& x, int index) {
    return affine(standardize(x, {2}, call.number("eps")), call.tensor(text("norm_weight_", index)),
                  call.tensor(text("norm_bias_", index)));
  };
  const auto self_attention = [&](const Value& x) {
    const Heads heads = project(call, {x, x, x}, call.integer("num_heads"));
    return join_heads(call, attend(heads, fast_path_bias(call), default_scale(heads.query), false));
  };
  const auto feed_forward = [&](const Value& x) {
    const Value hidden = linear(x, call.tensor("ffn_weight_1"), call.tensor("ffn_bias_1"));
    return linear(call.flag("use_gelu") ? gelu(hidden, false) : relu(hidden), call.tensor("ffn_weight_2"),
                  call.tensor("ffn_bias_2"));
  };

  Value x = call.tensor("src");
  if (call.flag("norm_first")) {
    x = self_attention(norm(x, 1)) + x;
    return feed_forward(norm(x, 2)) + x;
  }
  x = norm(self_attention(x) + x, 1);
  return norm(feed_forward(x) + x, 2);
}

const Family kAttention{
    {"aten::_native_multi_head_attention", multi_head_attention},
    {"aten::_scaled_dot_product_flash_attention_for_cpu", flash_attention},
    {"aten::_scaled_dot_product_flash_attention_for_cpu_backward", flash_attention_backward},
    {"aten::_transformer_encoder_layer_fwd", encoder_layer},
};

}  // namespace
}  // namespace ovb::lower
