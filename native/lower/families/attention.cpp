// Attention, and the fused fast paths of MultiheadAttention and TransformerEncoderLayer.
#include <cmath>

#include "lower/call.h"
#include "lower/ops/arithmetic.h"
#include "lower/ops/estimates.h"
#include "lower/ops/layers.h"
#include "lower/ops/movement.h"
#include "lower/ops/pointwise.h"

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

Lowered flash_attention(const Call& call) {
  Builder& builder = call.builder();
  if (call.number("dropout_p") > 0) throw Declined("dropout needs PyTorch's random stream", "call eval() on the model");
  if (call.used(1)) throw Declined("the log-sum-exp that it saves for the backward pass has no lowering");
  const Value query = call.tensor("query");
  const Heads heads{query, repeat_heads(call.tensor("key"), query.size(1)),
                    repeat_heads(call.tensor("value"), query.size(1))};
  const Value scale = call.has("scale") ? call.operand("scale", DType::f32) : default_scale(query);
  const Size rows = query.size(2);
  const Size columns = heads.key.size(2);

  Value bias = call.optional_tensor("attn_mask");
  const bool causal = call.flag("is_causal");
  // Plugins disagree on which corner the diagonal of an oblong causal mask starts from.
  if (!call.has("attn_mask") && (!causal || rows == columns)) return attend(heads, {}, scale, causal);

  if (bias && bias.dtype() == DType::boolean) bias = where(bias, 0.0, -kInfinity);
  const bool keeps_every_row = !call.has("attn_mask") || is_representable(bias);
  if (!keeps_every_row && !is_from_booleans(bias)) builder.require(bias < kInfinity, "its mask holds NaN or +inf");
  if (causal) {
    bias = where(iota(builder, columns) <= unsqueeze(iota(builder, rows), 1), bias ? Operand(bias) : 0.0, -kInfinity);
  }
  if (keeps_every_row) return attend(heads, bias, scale, false);

  // A row that is masked entirely gives zeros.
  const Value kept = any(bias > -kInfinity, {-1}, false);
  return attend(heads, where(unsqueeze(kept, -1), bias, 0.0), scale, false) * unsqueeze(cast(kept, DType::f32), -1);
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
    {"aten::_transformer_encoder_layer_fwd", encoder_layer},
};

}  // namespace
}  // namespace ovb::lower
