// A sum of maps that each have a factor for every image and channel, and the gradients of those factors.
#pragma once

#include "rows.h"

namespace lowlight::LOWLIGHT_ISA::layers {

// All maps have their channels innermost, and `factors` is dense (N, parts, 1, C).
inline void weighted_sum(int threads, Views parts, View factors, View out) {
  Runs(out.w, out.c, 2048).for_each(threads, out, 0, [&](float*, int64_t n, int64_t y, int64_t x, int64_t count) {
    const Run to = run_at(out, n, 0, y, x);
    for (size_t part = 0; part < parts.size(); ++part) {
      const Run from = run_at(parts[part], n, 0, y, x);
      const float* factor = run_at(factors, n, part, 0, 0).data;
      for (int64_t p = 0; p < count; ++p) {
        const float* values = from.data + p * from.pixel;
        float* sums = to.data + p * to.pixel;
#pragma omp simd
        for (int64_t c = 0; c < out.c; ++c) sums[c] = (part ? sums[c] : 0.0f) + factor[c] * values[c];
      }
    }
  });
}

// `sums` is dense (N, parts, H, C): the sum along each row of the part, times `grad` if that is given.
inline void row_sums(int threads, Views parts, std::optional<View> grad, View sums) {
  const View& map = parts[0];
  const auto one_row = [&](float*, int64_t task) {
    const int64_t n = task / map.h, y = task % map.h;
    for (size_t part = 0; part < parts.size(); ++part) {
      const Run from = run_at(parts[part], n, 0, y, 0), by = grad ? run_at(*grad, n, 0, y, 0) : Run{};
      for (int64_t c = 0; c < map.c; c += kLanes) {
        const int lanes = std::min<int64_t>(kLanes, map.c - c);
        Vec total{};
        for (int64_t p = 0; p < map.w; ++p) {
          __builtin_prefetch(from.data + from.pixel * (p + map.w) + c);  // the next row
          const Vec value = load_part(from.data + p * from.pixel + c, lanes);
          total += by.data ? value * load_part(by.data + p * by.pixel + c, lanes) : value;
        }
        store_part(run_at(sums, n, part, y, c).data, total, lanes);
      }
    }
  };
  for_tasks(useful_threads(threads, map.n * map.c * map.h * map.w), map.n * map.h, 0, one_row);
}

}  // namespace lowlight::LOWLIGHT_ISA::layers
