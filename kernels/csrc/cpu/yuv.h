// kernels/yuv/reference.py, a row at a time. Levels pass through rows of floats, which stay in the cache.
#pragma once

#include <atomic>

#include "kernels.h"
#include "threads.h"

namespace lowlight::LOWLIGHT_ISA::yuv {

// A smaller frame may still be in the cache when the model reads it.
constexpr int64_t kStreamedFrameBytes = 8 << 20;

// Three rows of floats, each with room for one more than the frame's width.
struct LevelRows {
  explicit LevelRows(int64_t width) : stride(divide_up(width + 1, kLanes) * kLanes), memory(3 * stride) {}
  float* operator[](int plane) const { return memory + plane * stride; }

  int64_t stride;
  Buffer<float> memory;
};

template <class Value>
Value* row_of(const View& map, int64_t channel, int64_t y) {
  return static_cast<Value*>(map.data) + channel * map.stride_c + y * map.stride_h;
}

// To [0, 1]. A NaN becomes 0.
LOWLIGHT_INLINE Vec clamp_to_unit(Vec value) {
#if defined(__AVX2__) && !defined(__AVX512F__)  // GCC would compare and blend
  return _mm256_min_ps(_mm256_max_ps(value, Vec{}), broadcast(1));
#else
  value = value > 0 ? value : Vec{};
  return value < 1 ? value : broadcast(1);
#endif
}

LOWLIGHT_INLINE Vec weighted_sum(const Triple& weights, const Vec (&values)[3]) {
  return weights[0] * values[0] + weights[1] * values[1] + weights[2] * values[2];
}

template <class Level>
void read_levels(const Level* __restrict from, int64_t count, bool twice, float zero, float* __restrict to) {
  if (twice)
    for (int64_t x = 0; x < count; ++x) to[2 * x] = to[2 * x + 1] = from[x] - zero;
  else
    for (int64_t x = 0; x < count; ++x) to[x] = from[x] - zero;
}

// Each level is `scale` times one value, or times the sum of a pair.
template <class Level>
void write_levels(const float* __restrict from, int64_t count, bool pairs, float scale, float zero, int top,
                  Level* __restrict to) {
  const auto level = [=](float sum) { return Level(std::min(int(scale * sum + (zero + 0.5f)), top)); };
  if (pairs)
    for (int64_t x = 0; x < count; ++x) to[x] = level(from[2 * x] + from[2 * x + 1]);
  else
    for (int64_t x = 0; x < count; ++x) to[x] = level(from[x]);
}

// Calls `body(rows, chroma_y, first, last)` for each row of chroma, which the rows from `first` up to `last` share.
template <class Body>
void for_chroma_rows(int threads, const YuvPlanes& planes, Body body) {
  const int64_t height = planes[0].h, count = planes[1].h, step = count < height ? 2 : 1;
  const auto share = [&](Team team, const LevelRows& rows) {
    for (int64_t y = team.begin(count); y < team.end(count); ++y)
      body(rows, y, y * step, std::min(height, (y + 1) * step));
  };
  run_workers<LevelRows>(useful_threads(threads, 3 * height * planes[0].w), share, planes[0].w);
}

template <class Level>
void levels_to_rgb(int threads, const YuvPlanes& planes, const ColourMatrix& inverse, const Triple& zero,
                   const View& rgb) {
  const int64_t width = rgb.w;
  const bool streamed = starts_a_line(rgb.data) && width * sizeof(float) % kLineBytes == 0 &&
                        3 * rgb.h * width * int64_t(sizeof(float)) >= kStreamedFrameBytes;
  for_chroma_rows(threads, planes, [&](const LevelRows& rows, int64_t chroma_y, int64_t first, int64_t last) {
    for (int p = 1; p < 3; ++p)
      read_levels(row_of<Level>(planes[p], 0, chroma_y), planes[p].w, planes[p].w < width, zero[p], rows[p]);
    const float *luma = rows[0], *cb = rows[1], *cr = rows[2];
    for (int64_t y = first; y < last; ++y) {
      read_levels(row_of<Level>(planes[0], 0, y), width, false, zero[0], rows[0]);
      for (int channel = 0; channel < 3; ++channel) {
        const Triple weights = inverse[channel];
        float* to = row_of<float>(rgb, channel, y);
        for_tiles<1>(0, kLanes, width, [&](auto tile) LOWLIGHT_LAMBDA {
          const Vec levels[3] = {tile.get(luma, 0), tile.get(cb, 0), tile.get(cr, 0)};
          const Vec value = clamp_to_unit(weighted_sum(weights, levels));
          tile.put(to, &value, streamed);
        });
      }
    }
  });
}

// Returns whether there was a NaN.
template <class Level>
bool rgb_to_levels(int threads, const View& rgb, const ColourMatrix& matrix, const Triple& zero, int top,
                   const YuvPlanes& planes) {
  const int64_t width = rgb.w;
  const bool pairs = planes[1].w < width;
  std::atomic<bool> has_nan{false};
  for_chroma_rows(threads, planes, [&](const LevelRows& rows, int64_t chroma_y, int64_t first, int64_t last) {
    const ColourMatrix weights = matrix;
    float* const sums[3] = {rows[0], rows[1], rows[2]};
    Ints nans{};
    for (int64_t y = first; y < last; ++y) {
      const float* from[3] = {row_of<float>(rgb, 0, y), row_of<float>(rgb, 1, y), row_of<float>(rgb, 2, y)};
      for_tiles<1>(0, kLanes, width, [&](auto tile) LOWLIGHT_LAMBDA {
        Vec colour[3];
        for (int channel = 0; channel < 3; ++channel) {
          const Vec value = tile.get(from[channel], 0);
          nans |= value != value;
          colour[channel] = clamp_to_unit(value);
        }
        for (int p = 0; p < 3; ++p) {
          Vec sum = weighted_sum(weights[p], colour);
          if (p > 0 && y > first) sum += tile.get(sums[p], 0);
          tile.put(sums[p], &sum);
        }
      });
      write_levels(sums[0], width, false, 1, zero[0], top, row_of<Level>(planes[0], 0, y));
    }
    const float scale = 1.0f / ((last - first) * (pairs ? 2 : 1));
    for (int p = 1; p < 3; ++p) {
      sums[p][width] = sums[p][width - 1];  // at an odd width, the last pixel is paired with itself
      write_levels(sums[p], planes[p].w, pairs, scale, zero[p], top, row_of<Level>(planes[p], 0, chroma_y));
    }
    for (int lane = 0; lane < kLanes; ++lane)
      if (nans[lane]) has_nan = true;
  });
  return has_nan;
}

inline void to_rgb(int threads, YuvPlanes planes, ColourMatrix inverse, Triple zero, View rgb) {
  const auto convert = planes[0].dtype == DType::uint8 ? levels_to_rgb<uint8_t> : levels_to_rgb<uint16_t>;
  convert(threads, planes, inverse, zero, rgb);
}

inline void from_rgb(int threads, View rgb, ColourMatrix matrix, Triple zero, int top, YuvPlanes planes,
                     View has_nan) {
  const auto convert = planes[0].dtype == DType::uint8 ? rgb_to_levels<uint8_t> : rgb_to_levels<uint16_t>;
  *ints(has_nan) = convert(threads, rgb, matrix, zero, top, planes);
}

}  // namespace lowlight::LOWLIGHT_ISA::yuv
