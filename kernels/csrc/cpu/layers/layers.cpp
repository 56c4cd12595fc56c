// Compiled once for each instruction set, into the namespace that LOWLIGHT_ISA names.
#include "layers.h"

#include "bounded_curve.h"
#include "cells.h"
#include "channel_statistics.h"
#include "grids.h"
#include "merge.h"
#include "place.h"
#include "retouch.h"
#include "scale_gates.h"
#include "thin_conv.h"
#include "tone.h"

namespace lowlight::LOWLIGHT_ISA::layers {

const LayerKernels kernels = {
    place, thin_conv_forward, thin_conv_backward, merge, channel_statistics, scale_gates, bounded_curve, tone,
    retouch, overview, spread, move_cells<true>, move_cells<false>,
};

}  // namespace lowlight::LOWLIGHT_ISA::layers
