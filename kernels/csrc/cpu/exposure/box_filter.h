// The sum, maximum or minimum over a square around each pixel of a small dense plane. The square ends at the edges.
#pragma once

#include <algorithm>
#include <cstdint>

namespace lowlight::LOWLIGHT_ISA::exposure {

struct BoxFilter {
  int64_t height, width;
  float* spare;  // a plane

  template <class Combine>
  void apply(float* plane, int64_t radius, Combine combine) const {
    const int64_t pixels = height * width;
    const auto merge = [&](float* __restrict target, const float* __restrict source, int64_t count) {
      for (int64_t i = 0; i < count; ++i) target[i] = combine(target[i], source[i]);
    };
    std::copy_n(plane, pixels, spare);
    for (int64_t shift = width; shift <= radius * width && shift < pixels; shift += width) {
      merge(spare, plane + shift, pixels - shift);
      merge(spare + shift, plane, pixels - shift);
    }
    std::copy_n(spare, pixels, plane);
    for (int64_t shift = 1; shift <= radius && shift < width; ++shift) {
      for (int64_t row = 0; row < pixels; row += width) merge(plane + row, spare + row + shift, width - shift);
      for (int64_t row = 0; row < pixels; row += width) merge(plane + row + shift, spare + row, width - shift);
    }
  }

  void sum(float* plane, int64_t radius) const {
    apply(plane, radius, [](float a, float b) { return a + b; });
  }

  void dilate(float* plane, int64_t radius) const {
    apply(plane, radius, [](float a, float b) { return std::max(a, b); });
  }

  void erode(float* plane, int64_t radius) const {
    apply(plane, radius, [](float a, float b) { return std::min(a, b); });
  }
};

}  // namespace lowlight::LOWLIGHT_ISA::exposure
