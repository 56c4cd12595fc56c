// The curve: every step of a pixel in registers, so each map is read or written once.
//
// The loops over steps are unrolled so that each map has its own load instruction, which the prefetcher goes by.
#pragma once

#include "planes.h"
#include "threads.h"

namespace lowlight::LOWLIGHT_ISA {

struct CurveWorker {
  CurveWorker(const std::vector<View>& views, int64_t span, int64_t steps) : history(steps * kUnroll * kLanes) {
    for (const View& view : views) maps.emplace_back(view, span);
  }
  std::vector<Planes> maps;
  Buffer<float> history;
};

// Calls `body(worker, n, begin, count)` on spans of pixels. `views` starts with the image and the parameters.
template <class Body>
void for_curve_spans(int threads, const std::vector<View>& views, Body body) {
  const View &image = views[0], &params = views[1];
  const int64_t pixels = image.h * image.w, tile = 4 * kLanes;
  // Long runs suit the prefetcher, but whatever is converted has to stay in the cache.
  const bool in_place = std::all_of(views.begin(), views.end(), Planes::in_place);
  const int64_t span = in_place ? 8192 : std::max<int64_t>(1, 2048 / params.c / tile) * tile;
  const int64_t spans = divide_up(pixels, span), tasks = image.n * spans;
  const auto work = [&](Team team, CurveWorker& worker) {
    for (int64_t task = team.begin(tasks); task < team.end(tasks); ++task) {
      const int64_t begin = task % spans * span;
      body(worker, task / spans, begin, std::min(span, pixels - begin));
    }
  };
  run_workers<CurveWorker>(useful_threads(threads, image.n * params.c * pixels), work, views, span, params.c / image.c);
}

inline void curve_forward(int threads, View image, View params, View out) {
  const int64_t channels = image.c, steps = params.c / channels;
  for_curve_spans(threads, {image, params, out}, [=](CurveWorker& worker, int64_t n, int64_t begin, int64_t count) {
    const Rows input = worker.maps[0].read(n, begin, count), a = worker.maps[1].read(n, begin, count);
    const Rows output = worker.maps[2].target(n, begin);
    for (int64_t c = 0; c < channels; ++c) {
      for_tiles<4>(0, kLanes, count, [&](auto tile) LOWLIGHT_LAMBDA {
        Vec x[tile.size];
        for (int u = 0; u < tile.size; ++u) x[u] = tile.get(input[c], u);
#pragma GCC unroll 8
        for (int64_t k = 0; k < steps; ++k)
          for (int u = 0; u < tile.size; ++u) x[u] = curve_step(x[u], tile.get(a[k * channels + c], u));
        tile.put(output[c], x, output.streamed);
      });
    }
    worker.maps[2].commit(n, begin, count);
  });
}

inline void curve_backward(int threads, View grad, View image, View params, View grad_image, View grad_params) {
  const int64_t channels = image.c, steps = params.c / channels;
  const std::vector<View> views{image, params, grad, grad_image, grad_params};
  for_curve_spans(threads, views, [=](CurveWorker& worker, int64_t n, int64_t begin, int64_t count) {
    const Rows input = worker.maps[0].read(n, begin, count), a = worker.maps[1].read(n, begin, count);
    const Rows upstream = worker.maps[2].read(n, begin, count);
    const Rows grad_input = worker.maps[3].target(n, begin), grad_a = worker.maps[4].target(n, begin);
    float* history = worker.history;
    for (int64_t c = 0; c < channels; ++c) {
      for_tiles<2>(0, kLanes, count, [&](auto tile) LOWLIGHT_LAMBDA {
        Vec x[tile.size], g[tile.size], of_a[tile.size];
        for (int u = 0; u < tile.size; ++u) x[u] = tile.get(input[c], u), g[u] = tile.get(upstream[c], u);
#pragma GCC unroll 8
        for (int64_t k = 0; k < steps; ++k) {
          for (int u = 0; u < tile.size; ++u) {
            store(history + (k * tile.size + u) * kLanes, x[u]);
            x[u] = curve_step(x[u], tile.get(a[k * channels + c], u));
          }
        }
#pragma GCC unroll 8
        for (int64_t k = steps - 1; k >= 0; --k) {
          for (int u = 0; u < tile.size; ++u) {
            const Vec before = load(history + (k * tile.size + u) * kLanes);
            const Vec slope = curve_slope_in_x(before, tile.get(a[k * channels + c], u));
            of_a[u] = g[u] * curve_slope_in_a(before);
            g[u] *= slope;
          }
          tile.put(grad_a[k * channels + c], of_a, grad_a.streamed);
        }
        tile.put(grad_input[c], g, grad_input.streamed);
      });
    }
    worker.maps[3].commit(n, begin, count);
    worker.maps[4].commit(n, begin, count);
  });
}

}  // namespace lowlight::LOWLIGHT_ISA
