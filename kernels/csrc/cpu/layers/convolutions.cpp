// Compiled once for each instruction set, into the namespace that LOWLIGHT_ISA names.
#include "convolutions.h"

#include "gemm_conv.h"
#include "winograd.h"

namespace lowlight::LOWLIGHT_ISA::layers {

void winograd_conv(int threads, Views parts, std::optional<View> coarse, Views weights, Views biases, bool flipped,
                   int activation, float slope, std::optional<View> factor, std::optional<View> residual, View out) {
  const DenseLayer layer(threads, weights, biases, flipped, {activation, slope}, factor, residual, out);
  winograd::convolve(threads, parts, coarse, layer);
}

void gemm_conv(int threads, Views parts, Views weights, Views biases, int stride, int activation, float slope,
               std::optional<View> factor, std::optional<View> residual, View out) {
  const DenseLayer layer(threads, weights, biases, false, {activation, slope}, factor, residual, out);
  convolve_by_gemm(threads, parts, stride, layer);
}

}  // namespace lowlight::LOWLIGHT_ISA::layers
