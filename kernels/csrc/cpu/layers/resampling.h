// From a small grid to the image that it covers: the blocks `spread` and `upsample`.
#pragma once

#include <cmath>

#include "../between.h"
#include "rows.h"

namespace lowlight::LOWLIGHT_ISA::layers {

// Both have their channels innermost. Rows are blended first, while they are short.
inline void spread_nhwc(int threads, View grid, View out) {
  std::vector<Between> columns;
  for (int64_t x = 0; x < out.w; ++x) columns.emplace_back(x, grid.w, out.w);
  const auto blend = [&](const float* from, const float* to, float along, float* result) LOWLIGHT_LAMBDA {
    for (int64_t c = 0; c < out.c; c += kLanes) {
      const int lanes = std::min<int64_t>(kLanes, out.c - c);
      const Vec start = load_part(from + c, lanes);
      store_part(result + c, start + along * (load_part(to + c, lanes) - start), lanes);
    }
  };
  threads = useful_threads(threads, out.n * out.c * out.h * out.w);
  for_tasks(threads, out.n * out.h, grid.w * grid.c, [&](float* line, int64_t task) {
    const int64_t n = task / out.h, y = task % out.h;
    const Between down(y, grid.h, out.h);
    const auto cell = [&](int64_t row, int64_t x) { return run_at(grid, n, 0, row, x).data; };
    for (int64_t x = 0; x < grid.w; ++x) blend(cell(down.first, x), cell(down.second, x), down.along, line + x * out.c);
    for (int64_t x = 0; x < out.w; ++x) {
      const auto [left, right, along] = columns[x];
      blend(line + left * out.c, line + right * out.c, along, run_at(out, n, 0, y, x).data);
    }
  });
}

// `out` is NCHW.
inline void spread_nchw(int threads, View grid, View out) {
  std::vector<float> widened(grid.n * grid.c * grid.h * out.w);
  for (int64_t i = 0; i < out.w; ++i) {
    const Between across(i, grid.w, out.w);
    for (int64_t row = 0; row < grid.n * grid.c * grid.h; ++row) {
      const Run cells = run_at(grid, row / grid.h / grid.c, row / grid.h % grid.c, row % grid.h, 0);
      const float left = cells.data[across.first * cells.pixel], right = cells.data[across.second * cells.pixel];
      widened[row * out.w + i] = left + across.along * (right - left);
    }
  }
  threads = useful_threads(threads, out.n * out.c * out.h * out.w);
  for_tasks(threads, out.n * out.c * out.h, 0, [&](float*, int64_t task) {
    const int64_t plane = task / out.h, y = task % out.h;
    const Between down(y, grid.h, out.h);
    const float* above = &widened[(plane * grid.h + down.first) * out.w];
    const float* below = &widened[(plane * grid.h + down.second) * out.w];
    float* to = run_at(out, plane / out.c, plane % out.c, y, 0).data;
    for (int64_t i = 0; i < out.w; ++i) to[i] = above[i] + down.along * (below[i] - above[i]);
  });
}

inline void spread(int threads, View grid, bool nchw, View out) {
  nchw ? spread_nchw(threads, grid, out) : spread_nhwc(threads, grid, out);
}

}  // namespace lowlight::LOWLIGHT_ISA::layers
