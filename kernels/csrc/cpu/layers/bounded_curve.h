// The curve, with tanh applied to its parameters as they are read.
#pragma once

#include "activation.h"
#include "rows.h"

namespace lowlight::LOWLIGHT_ISA::layers {

inline void bounded_curve(int threads, View image, View maps, View out) {
  const Runs runs(image.w, image.c, 6144);
  runs.for_each(threads, maps, 2 * image.c, [&](float* scratch, int64_t n, int64_t y, int64_t left, int64_t count) {
    const Run state{scratch, runs.pitch, 1}, step{scratch + image.c * runs.pitch, runs.pitch, 1};
    copy_run(run_at(image, n, 0, y, left), state, image.c, count);
    for (int64_t first = 0; first < maps.c; first += image.c) {
      copy_run(run_at(maps, n, first, y, left), step, image.c, count);
      for (int64_t c = 0; c < image.c; ++c) {
        const float* below = run_at(maps, n, first + c, std::min(y + 1, maps.h - 1), left).data;
        for (int64_t i = 0, at = c * runs.pitch; i < count; i += kLanes, at += kLanes) {
          __builtin_prefetch(below + i, 0, 2);
          store(state.data + at, curve_step(load(state.data + at), hyperbolic_tangent(load(step.data + at))));
        }
      }
    }
    copy_run(state, run_at(out, n, 0, y, left), image.c, count);
  });
}

}  // namespace lowlight::LOWLIGHT_ISA::layers
