// kernels/area_average/reference.py. Rows are summed first. Four such sums then share each vector across the columns.
#pragma once

#include "tasks.h"

namespace lowlight::LOWLIGHT_ISA::exposure {

// For each of `cells` equal parts of a side: the first pixel in it, and the share of each pixel from there on.
struct Overlaps {
  std::vector<int64_t> first, start{0};  // `start` indexes `shares`
  std::vector<float> shares;

  Overlaps(int64_t cells, int64_t length) {
    const float unit = 1.0f / length;
    for (int64_t cell = 0; cell < cells; ++cell) {
      const int64_t from = cell * length, to = from + length;  // in 1/cells of a pixel, so that edges are exact
      first.push_back(from / cells);
      for (int64_t pixel = first.back(); pixel * cells < to; ++pixel)
        shares.push_back((std::min(to, (pixel + 1) * cells) - std::max(from, pixel * cells)) * unit);
      start.push_back(shares.size());
    }
  }

  template <class Body>
  LOWLIGHT_INLINE void for_each(int64_t cell, Body body) const {
    for (int64_t i = start[cell], stop = start[cell + 1], pixel = first[cell]; i < stop; ++i) body(pixel++, shares[i]);
  }
};

// `out` is NCHW and float32.
inline void area_average(int threads, View x, View out) {
  typedef float Quad __attribute__((vector_size(16), aligned(4)));
  const Overlaps down(out.h, x.h), across(out.w, x.w);
  const int64_t width = x.w, pitch = divide_up(width, kLanes) * kLanes, groups = divide_up(out.h, 4);
  for_tasks(threads, x.n * groups, {x}, width, 4 * (x.c + 1) * pitch, [&](Worker& worker, int64_t task) {
    const int64_t n = task / groups, top = task % groups * 4, rows = std::min<int64_t>(4, out.h - top);
    float *const quads = worker.scratch.data(), *const sums = quads + 4 * pitch;  // (channels, 4, pitch)
    std::fill_n(sums, 4 * x.c * pitch, 0.0f);
    for (int64_t row = 0; row < rows; ++row)
      down.for_each(top + row, [&](int64_t y, float share) {
        const Rows line = worker.maps[0].read(n, y * width, width);
        for (int64_t c = 0; c < x.c; ++c) {
          float* __restrict sum = sums + (4 * c + row) * pitch, * __restrict pixels = line[c];
          for (int64_t i = 0; i < width; ++i) sum[i] += share * pixels[i];
        }
      });
    for (int64_t c = 0; c < x.c; ++c) {
      for (int64_t i = 0; i < width; i += kLanes) {
        Vec block[4];
        for (int row = 0; row < 4; ++row) block[row] = load(sums + (4 * c + row) * pitch + i);
        transpose_quads(block);
        for (int j = 0; j < 4; ++j) store_quads(quads + 4 * (i + j), 16, block[j]);
      }
      float* const cells = reinterpret_cast<float*>(element(out, n, c, top));
      for (int64_t column = 0; column < out.w; ++column) {
        Quad sum{};
        across.for_each(column, [&](int64_t i, float share) { sum += share * *(const Quad*)(quads + 4 * i); });
        for (int row = 0; row < 4; ++row)
          if (row < rows) cells[row * out.stride_h + column] = sum[row];
      }
    }
  });
}

}  // namespace lowlight::LOWLIGHT_ISA::exposure
