// Linear interpolation between the centres of equal cells.
#pragma once

#include <algorithm>
#include <cstdint>

namespace lowlight::LOWLIGHT_ISA {

// The two cells whose centres a pixel lies between, and how far along it is.
struct Between {
  int64_t first, second;
  float along;

  Between(int64_t pixel, int64_t cells, int64_t length) {
    const double position = std::clamp((pixel + 0.5) * cells / length - 0.5, 0.0, cells - 1.0);
    first = int64_t(position), second = std::min(first + 1, cells - 1), along = position - first;
  }
};

}  // namespace lowlight::LOWLIGHT_ISA
