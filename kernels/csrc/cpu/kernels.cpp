// Compiled once for each instruction set, into the namespace that LOWLIGHT_ISA names.
#include "kernels.h"

#include "curve.h"
#include "global_pool.h"
#include "norm_affine.h"
#include "plane_statistics.h"
#include "ssim.h"
#include "yuv.h"

#define LOWLIGHT_QUOTE(name) #name
#define LOWLIGHT_NAME(name) LOWLIGHT_QUOTE(name)

namespace lowlight::LOWLIGHT_ISA {

const CpuKernels kernels = {
    LOWLIGHT_NAME(LOWLIGHT_ISA), kThreaded,          curve_forward,        curve_backward,
    norm_affine_forward,         norm_affine_replay, norm_affine_backward, plane_statistics_forward,
    plane_statistics_backward,   ssim_forward,       ssim_backward,        yuv::to_rgb,
    yuv::from_rgb,               &layers::kernels,   &exposure::kernels,   global_pool,
    image_losses_forward,        image_losses_backward,
};

}  // namespace lowlight::LOWLIGHT_ISA
