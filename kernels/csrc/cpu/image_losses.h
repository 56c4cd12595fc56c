// The weighted sum of the common losses on an RGB image. kernels/image_losses/reference.py has their formulas.
#pragma once

#include <array>
#include <tuple>

#include "../view.h"

namespace lowlight {

enum LossTerm { kL1, kSpatial, kColour, kStructure, kSaturation, kSsim, kLossTerms };
enum LossSum { kErrors, kSteps, kChromas, kDistance, kEnergy, kChannelSums, kLossSums = kChannelSums + 3 };

// The weights, gradient_structure's constant, and what is added under the roots of the Sobel magnitude and the chroma.
using LossSettings = std::tuple<std::array<float, kLossTerms>, float, float, float>;

// All maps are float32. `scores` are each image's SSIM, which is read only if that has a weight.
using ImageLossesForward = void(int, View image, View target, LossSettings, View scores, View total, View values,
                                View sums);
// If SSIM has a weight, `grad_image` comes in holding the gradient of the summed scores.
using ImageLossesBackward = void(int, View grad, View image, View target, LossSettings, View sums, View grad_image);

#ifdef LOWLIGHT_ISA
namespace LOWLIGHT_ISA {
ImageLossesForward image_losses_forward;
ImageLossesBackward image_losses_backward;
}  // namespace LOWLIGHT_ISA
#endif

}  // namespace lowlight
