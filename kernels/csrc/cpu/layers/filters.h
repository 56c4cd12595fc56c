// Convolution of planes. A vector holds neighbouring pixels, so it is full however few the channels are.
#pragma once

#include "activation.h"
#include "rows.h"

namespace lowlight::LOWLIGHT_ISA::layers {

// A block is a column of this many vectors. Each row that is loaded serves all the outputs that it lies under.
constexpr int kBlockRows = 8;
using Block = Vec[kBlockRows];

LOWLIGHT_INLINE void fill_block(Block& block, float value) {
#pragma GCC unroll 8
  for (int r = 0; r < kBlockRows; ++r) block[r] = broadcast(value);
}

// Adds a Height x width filter, whose first window starts at `corner`.
template <int Height>
LOWLIGHT_INLINE void add_filter(Block& block, const float* corner, int64_t pitch, const float* taps, int64_t width) {
#pragma GCC unroll 1
  for (int64_t dx = 0; dx < width; ++dx) {
    Vec column[Height];
#pragma GCC unroll 8
    for (int dy = 0; dy < Height; ++dy) column[dy] = broadcast(taps[dy * width + dx]);
    const float* row = corner + dx;
#pragma GCC unroll 16
    for (int i = 0; i < kBlockRows + Height - 1; ++i, row += pitch) {
      const Vec value = rounded(load(row));  // held in a register, not loaded again for each use
#pragma GCC unroll 8
      for (int dy = 0; dy < Height; ++dy)
        if (i - dy >= 0 && i - dy < kBlockRows) block[i - dy] += column[dy] * value;
    }
  }
}

// Calls body(height) with the height, which is 1, 3, 5 or 7, as a constant.
template <class Body>
void with_height(int64_t height, Body body) {
  if (height == 1) body(std::integral_constant<int, 1>{});
  if (height == 3) body(std::integral_constant<int, 3>{});
  if (height == 5) body(std::integral_constant<int, 5>{});
  if (height == 7) body(std::integral_constant<int, 7>{});
}

// Planes in working memory.
struct Planes {
  float* data;
  int64_t stride, pitch;
  float* operator[](int64_t plane) const { return data + plane * stride; }
};

// Copies the window at (top, left) of `channels` planes of image n, with zeros where it passes the image's edges.
inline void stage(const View& map, int64_t n, int64_t c, int64_t channels, int64_t top, int64_t left, int64_t rows,
                  int64_t columns, Planes to) {
  const int64_t begin = std::clamp<int64_t>(-left, 0, columns), end = std::clamp(map.w - left, begin, columns);
  const int64_t first = std::clamp<int64_t>(-top, 0, rows), last = std::clamp(map.h - top, first, rows);
  for (int64_t plane = 0; plane < channels; ++plane) {
    for (int64_t r = 0; r < rows; ++r) {
      float* row = to[plane] + r * to.pitch;
      const bool inside = r >= first && r < last;
      if (!inside || begin > 0) std::fill_n(row, inside ? begin : columns, 0.0f);
      if (inside && end < columns) std::fill(row + end, row + columns, 0.0f);
    }
    if (map.stride_w == 1 && first < last)
      copy_lines(run_at(map, n, c + plane, top + first, left + begin).data, map.stride_h, nullptr, 0,
                 to[plane] + first * to.pitch + begin, to.pitch, last - first, end - begin);
  }
  for (int64_t r = first; r < last && map.stride_w != 1; ++r)
    copy_run(run_at(map, n, c, top + r, left + begin), {to.data + r * to.pitch + begin, to.stride, 1}, channels,
             end - begin);
}

template <int Outputs>
LOWLIGHT_INLINE void mix_some(Planes from, int64_t inputs, const float* weights, const float* bias, Planes to,
                              int64_t count) {
  constexpr int kWidth = kLanes == 16 || Outputs < 4 ? 4 : 2;  // as the registers allow
  for (int64_t x = 0; x < count; x += kWidth * kLanes) {
    Vec sums[Outputs][kWidth];
#pragma GCC unroll 32
    for (int k = 0; k < Outputs * kWidth; ++k) sums[k / kWidth][k % kWidth] = broadcast(bias[k / kWidth]);
    for (int64_t i = 0; i < inputs; ++i) {
#pragma GCC unroll 32
      for (int k = 0; k < Outputs * kWidth; ++k)
        sums[k / kWidth][k % kWidth] += weights[k / kWidth * inputs + i] * load(from[i] + x + k % kWidth * kLanes);
    }
#pragma GCC unroll 32
    for (int k = 0; k < Outputs * kWidth; ++k)
      store(to[k / kWidth] + x + k % kWidth * kLanes, sums[k / kWidth][k % kWidth]);
  }
}

// A 1x1 convolution of the first `count` floats of each plane, rounded up to 64. `weights` is (outputs, inputs).
inline void mix(Planes from, int64_t inputs, const float* weights, const float* bias, Planes to, int64_t outputs,
                int64_t count) {
  for (int64_t o = 0; o < outputs;) {
    const auto take = [&](auto size) LOWLIGHT_LAMBDA {
      mix_some<size>(from, inputs, weights + o * inputs, bias + o, {to[o], to.stride, to.pitch}, count);
      o += size;
    };
    if ((outputs - o) % 6 == 0)
      take(std::integral_constant<int, 6>{});
    else if (outputs - o >= 4)
      take(std::integral_constant<int, 4>{});
    else if (outputs - o >= 2)
      take(std::integral_constant<int, 2>{});
    else
      take(std::integral_constant<int, 1>{});
  }
}

}  // namespace lowlight::LOWLIGHT_ISA::layers
