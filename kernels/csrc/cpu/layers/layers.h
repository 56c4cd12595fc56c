// The float32 kernels that whole networks run on. They have a translation unit of their own, layers.cpp.
#pragma once

#include <optional>
#include <tuple>
#include <vector>

#include "../../view.h"

namespace lowlight {

using Views = std::vector<View>;
using MlpLayer = std::tuple<View, View, int, bool>;  // `Layer` in fastpath/depthwise_mlp.py

// Each takes the number of threads first. Weights are dense, and a bias is (1, C, 1, 1).
struct LayerKernels {
  void (*winograd_conv)(int, Views parts, std::optional<View> coarse, Views weights, Views biases, bool flipped,
                        int activation, float slope, std::optional<View> factor, std::optional<View> residual, View out);
  void (*gemm_conv)(int, Views parts, Views weights, Views biases, int stride, int activation, float slope,
                    std::optional<View> factor, std::optional<View> residual, View out);
  void (*copy_add)(int, Views sources, Views addends, Views targets);
  void (*direct_conv_forward)(int, View x, View weight, View bias, int activation, float slope, View out);
  void (*direct_conv_backward)(int, View grad, View out, View x, View weight, int activation, float slope,
                               std::optional<View> grad_x, View grad_weight, View grad_bias);
  void (*concat_conv1x1)(int, Views parts, std::vector<std::optional<View>> factors, std::optional<View> gate,
                         View weight, View bias, std::optional<View> residual, bool nchw, View out);
  void (*channel_pool)(int, View x, View out);
  void (*channel_pool_backward)(int, View grad, View out, View x, Views moments, View grad_x);
  void (*weight_gradient)(int, Views parts, View grad, std::optional<View> out, int activation, float slope,
                          std::optional<View> inner_grad, std::optional<View> gate, std::optional<View> gated_weight,
                          std::optional<View> gate_grad, View weight_sums, View bias_sums);
  void (*winograd_weight_gradient)(int, View x, View grad, std::optional<View> out, int activation, float slope,
                                   std::optional<View> inner_grad, View grad_weight, View grad_bias);
  void (*weighted_sum)(int, Views parts, View factors, View out);
  void (*row_sums)(int, Views parts, std::optional<View> grad, View sums);
  void (*lg_iffb_local_branch)(int, View x, Views weights, Views biases, float slope, View gated, View total);
  void (*bounded_curve)(int, View image, View maps, View out);
  void (*spread)(int, View grid, bool nchw, View out);
  void (*pixel_shuffle)(int, View cells, View pixels);
  void (*pixel_unshuffle)(int, View cells, View pixels);
  void (*depthwise_mlp)(int, View x, std::vector<MlpLayer> layers, int branches, std::optional<View> factor,
                        std::optional<MlpLayer> project, std::optional<View> residual, View out);
};

namespace baseline::layers {
extern const LayerKernels kernels;
}
namespace avx2::layers {
extern const LayerKernels kernels;
}
namespace avx512::layers {
extern const LayerKernels kernels;
}

}  // namespace lowlight
