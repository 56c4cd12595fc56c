// The CPU kernels of one instruction set. Each takes the number of threads first.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "../view.h"
#include "exposure/exposure.h"
#include "image_losses.h"
#include "layers/layers.h"

namespace lowlight {

constexpr int kWindow = 11;  // of SSIM
using Taps = std::array<float, kWindow>;

using Triple = std::array<float, 3>;
using ColourMatrix = std::array<Triple, 3>;
using YuvPlanes = std::array<View, 3>;

struct CpuKernels {
  const char* instruction_set;
  bool threaded;
  void (*curve_forward)(int, View image, View params, View out);
  void (*curve_backward)(int, View grad, View image, View params, View grad_image, View grad_params);
  void (*norm_affine_forward)(int, View x, View alpha, View beta, int steps, float eps, std::optional<View> weight,
                              std::optional<View> bias, float threshold, int patience, View state, View out, View mean,
                              View var, View depth);
  void (*norm_affine_replay)(int, View x, View alpha, View beta, int steps, float eps, View mean, View var, View depth,
                             View out);
  void (*norm_affine_backward)(int, View grad, View x, View alpha, View beta, int steps, float eps, View mean, View var,
                               View depth, View carry, View grad_x, View grad_alpha, View grad_beta);
  void (*plane_statistics_forward)(int, View x, View mean, View var, View maximum, View ties);
  void (*plane_statistics_backward)(int, View grad_mean, View grad_var, View grad_max, View x, View mean, View maximum,
                                    View ties, View grad_x);
  void (*ssim_forward)(int, View x, View y, Taps taps, float c1, float c2, View out);
  void (*ssim_backward)(int, View grad, View x, View y, Taps taps, float c1, float c2, View grad_x);
  void (*yuv_to_rgb)(int, YuvPlanes planes, ColourMatrix inverse, Triple zero, View rgb);
  void (*rgb_to_yuv)(int, View rgb, ColourMatrix matrix, Triple zero, int top, YuvPlanes planes, View has_nan);
  const LayerKernels* layers;
  const ExposureKernels* exposure;
  void (*global_pool)(int, View x, std::vector<int> statistics, View out);
  ImageLossesForward* image_losses_forward;
  ImageLossesBackward* image_losses_backward;
};

namespace baseline {
extern const CpuKernels kernels;
}
namespace avx2 {
extern const CpuKernels kernels;
}
namespace avx512 {
extern const CpuKernels kernels;
}

}  // namespace lowlight
