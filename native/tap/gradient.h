// Gradients for a replay that ran with autograd on. Backward pays for them, by running the call again eagerly.
#pragma once

#include "tap/program.h"

namespace ovb::tap {

// See ovb_tap_gradient_bind.
using Recompute = char* (*)(void* target, void** inputs, void** outputs);
using Release = void (*)(void* target);

// Gives the differentiable outputs an autograd node and returns it, or null if they need none. They keep it alive.
void* attach_gradient(const Program::Traced& traced, Tensors inputs, std::span<at::Tensor> outputs);
void bind_gradient(void* gradient, void* target, Recompute recompute, Release release);

}  // namespace ovb::tap
