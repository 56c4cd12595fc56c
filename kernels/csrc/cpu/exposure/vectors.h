// Arithmetic on rows of any length, a vector at a time. Each function keeps a NaN.
#pragma once

#include "../layers/activation.h"

namespace lowlight::LOWLIGHT_ISA::exposure {

using layers::at_least;
using layers::exponential;
using layers::hyperbolic_tangent;

constexpr float kMidGrey = 0.45f, kFloor = 1.0f / 255;  // as in kernels/exposure.py

template <class T>
LOWLIGHT_INLINE T ramp(T x, float start, float stop) {
  const T along = relu<T>((x - start) * (1 / (stop - start)));
  return along > 1.0f ? T{} + 1.0f : along;
}

LOWLIGHT_INLINE Vec square_root(Vec x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#else
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = std::sqrt(x[lane]);
  return x;
#endif
}

// Exchanges each even lane with the next.
LOWLIGHT_INLINE Vec swap_pairs(Vec x) {
  typedef uint64_t Pairs __attribute__((vector_size(4 * kLanes)));
  return (Vec)((Pairs)x << 32 | (Pairs)x >> 32);
}

// Of a positive, normal x = 2^n m with m near 1, by the series of log(m) = 2 atanh(s), s = (m - 1) / (m + 1).
LOWLIGHT_INLINE Vec logarithm(Vec x) {
  const Ints n = ((Ints)x - 0x3f3504f3) >> 23;  // the bits of sqrt(1/2)
  const Vec m = (Vec)((Bits)x - ((Bits)n << 23)), s = (m - 1.0f) / (m + 1.0f), s2 = s * s;
  const Vec series = s * ((((s2 * (2.0f / 9) + 2.0f / 7) * s2 + 2.0f / 5) * s2 + 2.0f / 3) * s2 + 2.0f);
  return x < INFINITY ? __builtin_convertvector(n, Vec) * 0.693147181f + series : x;
}

// The vector at `i` of a row of `count` floats, with zeros past its end.
LOWLIGHT_INLINE Vec load_within(const float* row, int64_t i, int64_t count) {
  return __builtin_expect(i + kLanes <= count, true) ? load(row + i) : load_part(row + i, count - i);
}

LOWLIGHT_INLINE void store_within(float* row, int64_t i, int64_t count, Vec value) {
  __builtin_expect(i + kLanes <= count, true) ? store(row + i, value) : store_part(row + i, value, count - i);
}

LOWLIGHT_INLINE float total(Vec values) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int lane = 0; lane < kLanes; ++lane) sum += values[lane];
  return sum;
}

// The mean of `count` values, of which `values(i)` gives the vector at i.
template <class Values>
float mean_of(int64_t count, Values values) {
  constexpr int64_t kChunk = 512;  // few enough for a sum in float32
  double sum = 0;
  for (int64_t start = 0; start < count; start += kChunk) {
    const int64_t stop = std::min(count, start + kChunk);
    Vec part{};
    int64_t i = start;
    for (; i + kLanes <= stop; i += kLanes) part += values(i);
    if (i < stop) part += lane_numbers() < int(stop - i) ? values(i) : Vec{};
    sum += total(part);
  }
  return sum / count;
}

}  // namespace lowlight::LOWLIGHT_ISA::exposure
