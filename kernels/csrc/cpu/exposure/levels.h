// The ops that take the logarithm of an image: kernels/log_brightness/reference.py and kernels/levels/reference.py.
#pragma once

#include "tasks.h"
#include "vectors.h"

namespace lowlight::LOWLIGHT_ISA::exposure {

inline void log_brightness(int threads, View x, float offset, View out) {
  constexpr int64_t kSpan = 2048;
  const int64_t pixels = x.h * x.w, spans = divide_up(pixels, kSpan), channels = x.c;
  for_tasks(threads, x.n * spans, {x, out}, kSpan, 0, [=](Worker& worker, int64_t task) {
    const int64_t n = task / spans, begin = task % spans * kSpan, count = std::min(kSpan, pixels - begin);
    const Rows planes = worker.maps[0].read(n, begin, count);
    float* const results = worker.maps[1].target(n, begin)[0];
    const float share = 1.0f / channels;
    for (int64_t i = 0; i < count; i += kLanes) {
      Vec sum{};
      for (int64_t c = 0; c < channels; ++c) sum += load_within(planes[c], i, count);
      store_within(results, i, count, logarithm(relu(share * sum) + offset));
    }
    worker.maps[1].commit(n, begin, count);
  });
}

inline void levels(int threads, View x, View out) {
  const int64_t pixels = x.h * x.w;
  for_tasks(threads, x.n, {x, out}, pixels, 0, [=](Worker& worker, int64_t n) {
    const Rows planes = worker.maps[0].read(n, 0, pixels), results = worker.maps[1].target(n, 0);
    const auto level = [&](int64_t c, int64_t i) { return relu(load_within(planes[c], i, pixels)) + kFloor; };
    float sum = 0;
    for (int64_t c = 0; c < x.c; ++c) sum += mean_of(pixels, [&](int64_t i) { return level(c, i); });
    const float inverse = x.c / sum;
    std::fill_n(results[0], pixels, std::log(kMidGrey * inverse));
    for (int64_t c = 0; c < x.c; ++c) {
      for (int64_t i = 0; i < pixels; i += kLanes)
        store_within(results[1 + c], i, pixels, logarithm(inverse * level(c, i)));
      for (int64_t i = 0; i < pixels; i += kLanes)
        store_within(results[1 + x.c + c], i, pixels, hyperbolic_tangent(kMidGrey * (inverse * level(c, i) - 1.0f)));
    }
    worker.maps[1].commit(n, 0, pixels);
  });
}

}  // namespace lowlight::LOWLIGHT_ISA::exposure
