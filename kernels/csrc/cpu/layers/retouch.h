// `retouch` in kernels/layers/retouch.py.
#pragma once

#include "rows.h"

namespace lowlight::LOWLIGHT_ISA::layers {

// All four are planar.
inline void retouch(int threads, View base, View correction, View photo, View out) {
  Runs(out.w, 1).for_each(threads, out, 0, [&](float*, int64_t n, int64_t y, int64_t x, int64_t count) {
    for (int64_t c = 0; c < out.c; ++c) {
      const auto line = [&](const View& map) { return run_at(map, n, c, y, x).data; };
      const float *from = line(base), *change = line(correction), *original = line(photo);
      float* to = line(out);
      for (int64_t i = 0; i < count; ++i) {
        const float changed = from[i] + change[i] * (1 - original[i]), most = 0.5f + 0.5f * from[i];
        to[i] = changed > most ? most : changed;
      }
    }
  });
}

}  // namespace lowlight::LOWLIGHT_ISA::layers
