// Pixel shuffle and its inverse, between a planar map and the channels of its square cells.
#pragma once

#include "rows.h"

namespace lowlight::LOWLIGHT_ISA::layers {

// One line of pixels, and the `factor` planes, `pitch` apart, that its pixels take turns among.
template <bool ToPixels>
LOWLIGHT_INLINE void deal(float* __restrict line, float* __restrict planes, int64_t pitch, int64_t factor,
                          int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    for (int64_t place = 0; place < factor; ++place) {
      if (ToPixels)
        line[i * factor + place] = planes[place * pitch + i];
      else
        planes[place * pitch + i] = line[i * factor + place];
    }
}

template <bool ToPixels>
void move_cells(int threads, View cells, View pixels) {
  const int64_t factor = pixels.h / cells.h;
  const Runs runs(cells.w, cells.c);
  runs.for_each(threads, cells, cells.c, [&](float* scratch, int64_t n, int64_t y, int64_t x, int64_t count) {
    const Run planes{scratch, runs.pitch, 1};
    if (ToPixels) copy_run(run_at(cells, n, 0, y, x), planes, cells.c, count);
    for (int64_t row = 0; row < pixels.c * factor; ++row) {
      float* line = run_at(pixels, n, row / factor, y * factor + row % factor, x * factor).data;
      float* group = scratch + row * factor * runs.pitch;
      if (factor == 2)  // as a constant, it lets the compiler use vectors
        deal<ToPixels>(line, group, runs.pitch, 2, count);
      else
        deal<ToPixels>(line, group, runs.pitch, factor, count);
    }
    if (!ToPixels) copy_run(planes, run_at(cells, n, 0, y, x), cells.c, count);
  });
}

}  // namespace lowlight::LOWLIGHT_ISA::layers
