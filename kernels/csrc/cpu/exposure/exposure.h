// The kernels of the blocks that judge and change exposure. They have a translation unit of their own, exposure.cpp.
#pragma once

#include <optional>

#include "../../view.h"

namespace lowlight {

using MaybeView = std::optional<View>;

// Each takes the number of threads first.
struct ExposureKernels {
  void (*tone_forward)(int, View image, View settings, View overview, MaybeView light, MaybeView local,
                       bool follows_light, View out);
  void (*tone_backward)(int, View grad, View image, View settings, View overview, MaybeView light, MaybeView local,
                        bool follows_light, MaybeView grad_image, MaybeView grad_settings, MaybeView grad_light,
                        MaybeView grad_local);
  void (*retouch_forward)(int, View base, View correction, View photo, int falloff, View out);
  void (*retouch_backward)(int, View grad, View base, View correction, View photo, int falloff, View grad_base,
                           View grad_correction);
  void (*area_average)(int, View x, View out);
  void (*scene_view)(int, View overview, View out);
  void (*guided_fit)(int, View guide, View target, int radius, float eps, View out);
  void (*guided_upsample)(int, View guide, View fit, View out);
  void (*log_brightness)(int, View x, float offset, View out);
  void (*levels)(int, View x, View out);
};

namespace baseline::exposure {
extern const ExposureKernels kernels;
}
namespace avx2::exposure {
extern const ExposureKernels kernels;
}
namespace avx512::exposure {
extern const ExposureKernels kernels;
}

}  // namespace lowlight
