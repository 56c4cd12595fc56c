// The mean and the maximum over each pixel's channels.
#pragma once

#include "rows.h"

namespace lowlight::LOWLIGHT_ISA::layers {

// `x` has its channels innermost, a multiple of four of them, and `out` is NCHW.
inline void channel_pool(int threads, View x, View out) {
  const auto larger = [](auto a, auto b) LOWLIGHT_LAMBDA { return a > b ? a : b; };
  Runs(x.w, 1).for_each(threads, x, 0, [&](float*, int64_t n, int64_t y, int64_t left, int64_t count) {
    const Run from = run_at(x, n, 0, y, left), to = run_at(out, n, 0, y, left);
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
      Vec sums[4], most[4];
      for (int64_t line = 0; line < kLanes * from.pixel; line += 16)
        __builtin_prefetch(from.data + (i + 64) * from.pixel + line);
      for (int j = 0; j < 4; ++j) sums[j] = most[j] = load_quads(from.data + (i + j) * from.pixel, 4 * from.pixel);
      for (int64_t c = 4; c < x.c; c += 4)
        for (int j = 0; j < 4; ++j) {
          const Vec values = load_quads(from.data + (i + j) * from.pixel + c, 4 * from.pixel);
          sums[j] += values, most[j] = larger(values, most[j]);
        }
      transpose_quads(sums), transpose_quads(most);
      const Vec sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
      store(to.data + i, sum / float(x.c));
      store(to.data + to.channel + i, sum == sum ? larger(larger(most[0], most[1]), larger(most[2], most[3])) : sum);
    }
    for (; i < count; ++i) {
      const float* pixel = from.data + i * from.pixel;
      float sum = pixel[0], most = sum;
      for (int64_t c = 1; c < x.c; ++c) sum += pixel[c], most = larger(pixel[c], most);
      to.data[i] = sum / x.c, to.data[to.channel + i] = sum == sum ? most : sum;
    }
  });
}

// Channels that tie for the maximum share its gradient. `x` and `grad_x` have their channels innermost.
// `moments` is empty, or dense tables (mean, level, slope) of each plane: level + slope * (x - mean) is then added,
// which is the gradient that x gets from its planes' means and variances.
inline void channel_pool_backward(int threads, View grad, View out, View x, Views moments, View grad_x) {
  const auto run = [&](auto is_whole, int64_t n, int64_t y, int64_t left, int64_t count) LOWLIGHT_LAMBDA {
    const Run from = run_at(x, n, 0, y, left), to = run_at(grad_x, n, 0, y, left);
    const Run grads = run_at(grad, n, 0, y, left), largest = run_at(out, n, 1, y, left);
    const int64_t channels = x.c;
    const float* tables[3] = {};
    for (size_t i = 0; i < moments.size(); ++i) tables[i] = dense(moments[i]) + n * channels;
    for (int64_t p = 0; p < count; ++p) {
      const float *values = from.data + p * from.pixel, most = largest.data[p * largest.pixel];
      const auto lanes = [&](int64_t c) { return is_whole ? kLanes : int(std::min<int64_t>(kLanes, channels - c)); };
      const auto get = [&](const float* source, int64_t c) LOWLIGHT_LAMBDA { return load_part(source + c, lanes(c)); };
      const auto is_largest = [&](int64_t c) LOWLIGHT_LAMBDA {
        return (get(values, c) == most) & (lane_numbers() < lanes(c)) ? broadcast(1.0f) : Vec{};
      };
      Vec ties{};
      for (int64_t c = 0; c < channels; c += kLanes) ties += is_largest(c);
      const float of_mean = grads.data[p * grads.pixel] / channels;
      const float of_max = grads.data[p * grads.pixel + grads.channel] / sum_of_lanes(ties);
      for (int64_t c = 0; c < channels; c += kLanes) {
        Vec sum = of_mean + of_max * is_largest(c);
        if (tables[0]) sum += get(tables[1], c) + get(tables[2], c) * (get(values, c) - get(tables[0], c));
        store_part(to.data + p * to.pixel + c, sum, lanes(c));
      }
    }
  };
  Runs(x.w, 1).for_each(threads, x, 0, [&](float*, int64_t n, int64_t y, int64_t left, int64_t count) {
    x.c % kLanes ? run(std::false_type{}, n, y, left, count) : run(std::true_type{}, n, y, left, count);
  });
}

}  // namespace lowlight::LOWLIGHT_ISA::layers
