// The CPU kernels of one instruction set. Each takes the number of threads first.
#pragma once

#include <array>

#include "../view.h"
#include "layers/layers.h"

namespace lowlight {

using Address = uintptr_t;  // of a small dense float32 or int32 tensor
inline float* floats(Address address) { return reinterpret_cast<float*>(address); }

constexpr int kWindow = 11;  // of SSIM
using Taps = std::array<float, kWindow>;

struct CpuKernels {
  const char* instruction_set;
  bool threaded;
  void (*curve_forward)(int, View image, View params, View out);
  void (*curve_backward)(int, View grad, View image, View params, View grad_image, View grad_params);
  void (*norm_affine_forward)(int, View x, View alpha, View beta, int steps, float eps, Address weight, Address bias,
                              float threshold, int patience, View state, View out, Address mean, Address var,
                              Address depth);
  void (*norm_affine_replay)(int, View x, View alpha, View beta, int steps, float eps, Address mean, Address var,
                             Address depth, View out);
  void (*norm_affine_backward)(int, View grad, View x, View alpha, View beta, int steps, float eps, Address mean,
                               Address var, Address depth, View carry, View grad_x, View grad_alpha, View grad_beta);
  void (*plane_statistics_forward)(int, View x, Address mean, Address var, Address maximum, Address ties);
  void (*plane_statistics_backward)(int, Address grad_mean, Address grad_var, Address grad_max, View x, Address mean,
                                    Address maximum, Address ties, View grad_x);
  void (*ssim_forward)(int, View x, View y, Taps taps, float c1, float c2, Address out);
  void (*ssim_backward)(int, Address grad, View x, View y, Taps taps, float c1, float c2, View grad_x);
  const LayerKernels* layers;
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
