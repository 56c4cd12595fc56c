// Compiled once for each instruction set, into the namespace that LOWLIGHT_ISA names.
#include "layers.h"

#include "bounded_curve.h"
#include "channel_pool.h"
#include "concat_conv1x1.h"
#include "convolutions.h"
#include "copy_add.h"
#include "depthwise_mlp.h"
#include "direct_conv.h"
#include "lg_iffb.h"
#include "pixel_shuffle.h"
#include "resampling.h"
#include "weight_gradient.h"
#include "weighted_sum.h"

namespace lowlight::LOWLIGHT_ISA::layers {

const LayerKernels kernels = {
    winograd_conv, gemm_conv,
    copy_add, direct_conv_forward, direct_conv_backward, concat_conv1x1, channel_pool, channel_pool_backward,
    weight_gradient, winograd_weight_gradient, weighted_sum, row_sums,
    lg_iffb_local_branch, bounded_curve, spread, shuffle<true>,
    shuffle<false>, depthwise_mlp,
};

}  // namespace lowlight::LOWLIGHT_ISA::layers
