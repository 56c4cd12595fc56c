// The guided filter: kernels/guided_fit/reference.py, and `GuidedUpsample` in blocks/guided_filter.py.
#pragma once

#include "../between.h"
#include "box_filter.h"
#include "tasks.h"

namespace lowlight::LOWLIGHT_ISA::exposure {

inline void guided_fit(int threads, View guide, View target, int radius, float eps, View out) {
  const int64_t pixels = guide.h * guide.w;
  for_tasks(threads, guide.n, {target, guide, out}, pixels, 4 * pixels, [&](Worker& worker, int64_t n) {
    const Rows targets = worker.maps[0].read(n, 0, pixels), fit = worker.maps[2].target(n, 0);
    const float* const guides = worker.maps[1].read(n, 0, pixels)[0];
    float *const share = worker.scratch.data(), *const mean = share + pixels, *const square = mean + pixels;
    const BoxFilter box{guide.h, guide.w, square + pixels};
    std::fill_n(share, pixels, 1.0f);
    box.sum(share, radius);
    for (int64_t i = 0; i < pixels; ++i) share[i] = 1 / share[i];
    const auto average = [&](float* plane) {
      box.sum(plane, radius);
      for (int64_t i = 0; i < pixels; ++i) plane[i] *= share[i];
    };
    for (int64_t i = 0; i < pixels; ++i) mean[i] = guides[i], square[i] = guides[i] * guides[i];
    average(mean), average(square);
    for (int64_t c = 0; c < target.c; ++c) {
      float* __restrict a = fit[c], * __restrict b = fit[target.c + c];
      for (int64_t i = 0; i < pixels; ++i) a[i] = guides[i] * targets[c][i], b[i] = targets[c][i];
      average(a), average(b);
      for (int64_t i = 0; i < pixels; ++i) {
        a[i] = (a[i] - mean[i] * b[i]) / (square[i] - mean[i] * mean[i] + eps);
        b[i] -= a[i] * mean[i];
      }
      average(a), average(b);
    }
    worker.maps[2].commit(n, 0, pixels);
  });
}

// `fit` is float32, and `out` is NCHW and float32. The fit's rows are widened first, since they are few.
inline void guided_upsample(int threads, View guide, View fit, View out) {
  const int64_t width = out.w;
  std::vector<Between> columns;
  for (int64_t x = 0; x < width; ++x) columns.emplace_back(x, fit.w, width);
  const int64_t band = divide_up(out.h, 2 * threads), bands = divide_up(out.h, band);
  for_tasks(threads, out.n * bands, {guide}, width, 2 * fit.c * width, [&](Worker& worker, int64_t task) {
    const int64_t n = task / bands, top = task % bands * band;
    int64_t held[2] = {-1, -1};  // an even and an odd row of the fit
    const auto widened = [&](int64_t row) {
      float* const lines = worker.scratch.data() + row % 2 * fit.c * width;
      for (int64_t c = 0; c < fit.c && held[row % 2] != row; ++c) {
        const float* const cells = reinterpret_cast<const float*>(element(fit, n, c, row));
        for (int64_t x = 0; x < width; ++x) {
          const float left = cells[columns[x].first * fit.stride_w], right = cells[columns[x].second * fit.stride_w];
          lines[c * width + x] = left + columns[x].along * (right - left);
        }
      }
      held[row % 2] = row;
      return Rows{lines, width, false};
    };
    for (int64_t y = top; y < std::min(out.h, top + band); ++y) {
      const Between down(y, fit.h, out.h);
      const Rows above = widened(down.first), below = widened(down.second);
      const float* const guides = worker.maps[0].read(n, y * width, width)[0];
      const auto at = [&](int64_t c, int64_t x) { return above[c][x] + down.along * (below[c][x] - above[c][x]); };
      for (int64_t c = 0; c < out.c; ++c) {
        float* __restrict line = reinterpret_cast<float*>(element(out, n, c, y));
#pragma omp simd
        for (int64_t x = 0; x < width; ++x) line[x] = at(c, x) * guides[x] + at(out.c + c, x);
      }
    }
  });
}

}  // namespace lowlight::LOWLIGHT_ISA::exposure
