// The dense convolutions, which have a translation unit of their own. `DenseLayer` explains their arguments.
#pragma once

#include "layers.h"

namespace lowlight::LOWLIGHT_ISA::layers {

void winograd_conv(int threads, Views parts, std::optional<View> coarse, Views weights, Views biases, bool flipped,
                   int activation, float slope, std::optional<View> factor, std::optional<View> residual, View out);
void gemm_conv(int threads, Views parts, Views weights, Views biases, int stride, int activation, float slope,
               std::optional<View> factor, std::optional<View> residual, View out);

}  // namespace lowlight::LOWLIGHT_ISA::layers
