// Compiled once for each instruction set, into the namespace that LOWLIGHT_ISA names.
#include "exposure.h"

#include "area_average.h"
#include "guided_filter.h"
#include "levels.h"
#include "retouch.h"
#include "scene_view.h"
#include "tone.h"

namespace lowlight::LOWLIGHT_ISA::exposure {

const ExposureKernels kernels = {
    tone_forward, tone_backward,   retouch_forward, retouch_backward, area_average, scene_view,
    guided_fit,   guided_upsample, log_brightness,  levels,
};

}  // namespace lowlight::LOWLIGHT_ISA::exposure
