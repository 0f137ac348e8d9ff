// Gradients for a replay that ran with autograd on. In training they come from the plan's backward passes. Otherwise,
// and where those cannot serve, backward runs the call again eagerly.
#pragma once

#include "tap/program.h"

namespace ovb::tap {

// See ovb_tap_gradient_bind.
using Recompute = char* (*)(void* target, const char* cause, void** inputs, void** outputs);
using Release = void (*)(void* target);

// Gives the differentiable outputs their nodes of autograd. Returns what those share and keep alive, or null.
void* attach_gradient(const Program& program, Tensors inputs, Program::Result& result);
void bind_gradient(void* gradient, void* target, Recompute recompute, Release release);

}  // namespace ovb::tap
