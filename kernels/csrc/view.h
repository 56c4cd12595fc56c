// A borrowed (N, C, H, W) tensor. kernels/native.py packs one and view_caster.h unpacks it.
#pragma once

#include <cstdint>

namespace lowlight {

enum class DType : int { float32 = 0, float16 = 1, bfloat16 = 2, int32 = 3, int64 = 4, uint8 = 5, uint16 = 6 };

struct View {
  void* data;
  DType dtype;
  int64_t n, c, h, w;
  int64_t stride_n, stride_c, stride_h, stride_w;  // in elements; 0 along an expanded dimension
};

// The elements of a small dense table, such as a plane's statistics.
inline float* floats(const View& table) { return static_cast<float*>(table.data); }
inline int32_t* ints(const View& table) { return static_cast<int32_t*>(table.data); }

}  // namespace lowlight
