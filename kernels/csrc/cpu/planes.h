// Presents a span of pixels as one dense float32 row for each channel, transposing channels_last in the L1 cache.
#pragma once

#include "sequence.h"

namespace lowlight::LOWLIGHT_ISA {

struct Rows {
  float* data;
  int64_t stride;
  bool streamed;
  float* operator[](int64_t channel) const { return data + channel * stride; }
};

// Copies `count` pixels from their interleaved form to `rows`, or back.
template <bool ToRows>
void transpose(float* __restrict pixels, int64_t channels, int64_t count, Rows rows, Prefetch ahead) {
  const auto move = [](float& pixel, float& row) LOWLIGHT_LAMBDA { ToRows ? row = pixel : pixel = row; };
  if (channels == 3) {  // a constant stride vectorises
    float* __restrict red = rows[0], * __restrict green = rows[1], * __restrict blue = rows[2];
    for (int64_t p = 0; p < count; ++p)
      move(pixels[3 * p], red[p]), move(pixels[3 * p + 1], green[p]), move(pixels[3 * p + 2], blue[p]);
    return;
  }
  int64_t p = 0;
  for (; channels >= 4 && p + kLanes <= count; p += kLanes) {
    for (int64_t next = 0; next < channels; next += 4) {
      const int64_t c = std::min(next, channels - 4);  // the last four may overlap those before
      float* corner = pixels + p * channels + c;
      Vec block[4];
      for (int i = 0; i < 4; ++i)
        block[i] = ToRows ? load_quads(corner + i * channels, 4 * channels) : load(rows[c + i] + p);
      ahead.advance<4>();
      transpose_quads(block);
      for (int i = 0; i < 4; ++i)
        ToRows ? store(rows[c + i] + p, block[i]) : store_quads(corner + i * channels, 4 * channels, block[i]);
    }
  }
  for (; p < count; ++p)
    for (int64_t c = 0; c < channels; ++c) move(pixels[p * channels + c], rows[c][p]);
}

class Planes {
 public:
  // Whether `view` needs no conversion, so that a span can be of any length.
  static bool in_place(const View& view) { return Sequence(view, 0, 0, 1).in_place(); }

  Planes(const View& view, int64_t span)
      : view_(view),
        in_place_(in_place(view)),
        interleaved_(channels_innermost(view)),
        stride_(span + kLanes),  // a power of two would map every row to the same cache sets
        rows_(in_place_ ? 0 : view.c * stride_),
        pixels_(interleaved_ ? view.c * span : 0) {}

  // Where to put values for `commit`.
  Rows target(int64_t n, int64_t begin) const {
    if (!in_place_) return {rows_, stride_, false};
    float* first = reinterpret_cast<float*>(element(view_, n, 0)) + begin;
    return {first, view_.stride_c,
            worth_streaming(view_) && starts_a_line(first) && starts_a_line(first + view_.stride_c)};
  }

  Rows read(int64_t n, int64_t begin, int64_t count) const {
    const Rows rows = target(n, begin);
    if (in_place_) return rows;
    if (interleaved_) {
      const Sequence sequence(view_, n, 0, view_.c);
      const float* pixels = sequence.read(begin * view_.c, count * view_.c, pixels_);
      transpose<true>(const_cast<float*>(pixels), view_.c, count, rows, sequence.prefetch((begin + count) * view_.c));
    } else {
      for (int64_t c = 0; c < view_.c; ++c) Sequence(view_, n, c, 1).read(begin, count, rows[c]);
    }
    return rows;
  }

  void commit(int64_t n, int64_t begin, int64_t count) const {
    if (in_place_) return;
    const Rows rows = target(n, begin);
    if (interleaved_) {
      const Sequence sequence(view_, n, 0, view_.c);
      float* pixels = sequence.target(begin * view_.c, pixels_);
      transpose<false>(pixels, view_.c, count, rows, sequence.prefetch((begin + count) * view_.c));
      sequence.commit(begin * view_.c, count * view_.c, pixels);
    } else {
      for (int64_t c = 0; c < view_.c; ++c) Sequence(view_, n, c, 1).commit(begin, count, rows[c]);
    }
  }

 private:
  View view_;
  bool in_place_, interleaved_;
  int64_t stride_;
  Buffer<float> rows_, pixels_;
};

}  // namespace lowlight::LOWLIGHT_ISA
