// The weight gradients, which have a translation unit of their own.
#pragma once

#include "layers.h"

namespace lowlight::LOWLIGHT_ISA::layers {

void weight_gradient(int threads, Views parts, View grad, std::optional<View> out, int kind, float slope,
                     std::optional<View> inner_grad, std::optional<View> gate, std::optional<View> gated_weight,
                     std::optional<View> gate_grad, View weight_sums, View bias_sums);
void winograd_weight_gradient(int threads, View x, View grad, std::optional<View> out, int kind, float slope,
                              std::optional<View> inner_grad, View grad_weight, View grad_bias);

}  // namespace lowlight::LOWLIGHT_ISA::layers
