// One vector of floats, as wide as the instruction set allows. All that depends on the instruction set is here.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "../maths.h"

#define LOWLIGHT_LAMBDA __attribute__((always_inline))

namespace lowlight::LOWLIGHT_ISA {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kUnroll = 8;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kUnroll = 4;
#else
constexpr int kLanes = 4, kUnroll = 4;
#endif

typedef float Vec __attribute__((vector_size(4 * kLanes)));
typedef float UnalignedVec __attribute__((vector_size(4 * kLanes), aligned(4)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));
typedef uint16_t Halves __attribute__((vector_size(2 * kLanes)));

LOWLIGHT_INLINE Vec load(const float* source) { return *reinterpret_cast<const UnalignedVec*>(source); }
LOWLIGHT_INLINE void store(float* target, Vec value) { *reinterpret_cast<UnalignedVec*>(target) = value; }
LOWLIGHT_INLINE Vec broadcast(float value) { return value - Vec{}; }

constexpr int kLineBytes = 64;

inline bool starts_a_line(const void* address) { return reinterpret_cast<uintptr_t>(address) % kLineBytes == 0; }

// Stores past the cache, which saves reading the old line first. `target` must be aligned.
LOWLIGHT_INLINE void stream(float* target, Vec value) {
#if defined(__AVX512F__)
  _mm512_stream_ps(target, value);
#elif defined(__AVX2__)
  _mm256_stream_ps(target, value);
#else
  store(target, value);
#endif
}

inline void finish_streams() {
#ifdef __AVX2__
  _mm_sfence();
#endif
}

// Asks for memory that will be needed next, a little at a time, so that it arrives during the arithmetic.
struct Prefetch {
  const char* next;
  int element_bytes;

  template <int Vectors>
  LOWLIGHT_INLINE void advance() {
    for (int byte = 0; byte < Vectors * int(sizeof(Vec)); byte += kLineBytes) __builtin_prefetch(next + byte);
    next += Vectors * kLanes * element_bytes;
  }
};

// Keeps the compiler from fusing the product that made `value` into a later addition.
LOWLIGHT_INLINE Vec rounded(Vec value) {
#if defined(__x86_64__)
  asm("" : "+v"(value));
#elif defined(__aarch64__)
  asm("" : "+w"(value));
#else
  asm("" : "+m"(value));
#endif
  return value;
}

LOWLIGHT_INLINE Ints lane_numbers() {
  Ints numbers{};
  for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

// The first `count` lanes; the others are zero.
LOWLIGHT_INLINE Vec load_part(const float* source, int count) {
#ifdef __AVX512F__
  return _mm512_maskz_loadu_ps((1u << count) - 1, source);
#else
  if (count == kLanes) return load(source);
  Vec value{};
  std::memcpy(&value, source, count * sizeof(float));
  return value;
#endif
}

LOWLIGHT_INLINE void store_part(float* target, Vec value, int count) {
#ifdef __AVX512F__
  _mm512_mask_storeu_ps(target, (1u << count) - 1, value);
#else
  if (count == kLanes) return store(target, value);
  std::memcpy(target, &value, count * sizeof(float));
#endif
}

LOWLIGHT_INLINE void add_lanes(double* totals, Vec value) {
  float lanes[kLanes];
  store(lanes, value);
#pragma omp simd
  for (int lane = 0; lane < kLanes; ++lane) totals[lane] += lanes[lane];
}

LOWLIGHT_INLINE Vec from_bfloat16(Halves halves) { return (Vec)(__builtin_convertvector(halves, Bits) << 16); }

LOWLIGHT_INLINE Halves to_bfloat16(Vec value) {
  const Bits bits = (Bits)value;
  const Bits nearest = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  return __builtin_convertvector(value == value ? nearest : Bits{} + 0x7fc0, Halves);
}

LOWLIGHT_INLINE Vec from_float16(Halves halves) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xffff, (__m256i)halves);
#elif defined(__AVX2__)
  return _mm256_cvtph_ps((__m128i)halves);
#else
  const Bits bits = __builtin_convertvector(halves, Bits), size = bits & 0x7fff;
  const Bits rebiased = (Bits)((Vec)(size << 13) * 0x1p112f);
  return (Vec)((size >= 0x7c00 ? rebiased | 0x7f800000 : rebiased) | (bits & 0x8000) << 16);
#endif
}

LOWLIGHT_INLINE Halves to_float16(Vec value) {
#if defined(__AVX512F__)
  return (Halves)_mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__AVX2__)
  return (Halves)_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
#else
  const Bits size = (Bits)value & 0x7fffffff;
  const Bits normal = (size - (112u << 23) + 0xfff + ((size >> 13) & 1)) >> 13;
  const Bits subnormal = (Bits)((Vec)size + 0.5f) - 0x3f000000;  // the addition does the rounding
  const Bits not_finite = size > 0x7f800000 ? Bits{} + 0x7e00 : Bits{} + 0x7c00;
  const Bits bits = size >= 0x47800000 ? not_finite : size < 0x38800000 ? subnormal : normal;
  return __builtin_convertvector(bits | ((Bits)value >> 16 & 0x8000), Halves);
#endif
}

// A vector is a row of quads, four floats each. These move quads that lie `stride` floats apart.
LOWLIGHT_INLINE Vec load_quads(const float* source, [[maybe_unused]] int64_t stride) {
#if defined(__AVX512F__)
  __m512 value = _mm512_castps128_ps512(_mm_loadu_ps(source));
  value = _mm512_mask_broadcast_f32x4(value, 0x00f0, _mm_loadu_ps(source + stride));
  value = _mm512_mask_broadcast_f32x4(value, 0x0f00, _mm_loadu_ps(source + 2 * stride));
  return _mm512_mask_broadcast_f32x4(value, 0xf000, _mm_loadu_ps(source + 3 * stride));
#elif defined(__AVX2__)
  return _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(source)), _mm_loadu_ps(source + stride), 1);
#else
  return load(source);
#endif
}

LOWLIGHT_INLINE void store_quads(float* target, [[maybe_unused]] int64_t stride, Vec value) {
#if defined(__AVX512F__)
  _mm_storeu_ps(target, _mm512_maskz_extractf32x4_ps(0xf, value, 0));
  _mm_storeu_ps(target + stride, _mm512_maskz_extractf32x4_ps(0xf, value, 1));
  _mm_storeu_ps(target + 2 * stride, _mm512_maskz_extractf32x4_ps(0xf, value, 2));
  _mm_storeu_ps(target + 3 * stride, _mm512_maskz_extractf32x4_ps(0xf, value, 3));
#elif defined(__AVX2__)
  _mm_storeu_ps(target, _mm256_castps256_ps128(value));
  _mm_storeu_ps(target + stride, _mm256_extractf128_ps(value, 1));
#else
  store(target, value);
#endif
}

// In every quad, elements `first` and `first + 1` of a and b, alternating.
template <int first>
LOWLIGHT_INLINE Vec zip_quads(Vec a, Vec b) {
#if defined(__AVX512F__)
  return first ? _mm512_maskz_unpackhi_ps(0xffff, a, b) : _mm512_maskz_unpacklo_ps(0xffff, a, b);
#elif defined(__AVX2__)
  return first ? _mm256_unpackhi_ps(a, b) : _mm256_unpacklo_ps(a, b);
#else
  return Vec{a[first], b[first], a[first + 1], b[first + 1]};
#endif
}

// Transposes the 4x4 block that four vectors hold in each quad.
LOWLIGHT_INLINE void transpose_quads(Vec (&rows)[4]) {
  const Vec low02 = zip_quads<0>(rows[0], rows[2]), low13 = zip_quads<0>(rows[1], rows[3]);
  const Vec high02 = zip_quads<2>(rows[0], rows[2]), high13 = zip_quads<2>(rows[1], rows[3]);
  rows[0] = zip_quads<0>(low02, low13);
  rows[1] = zip_quads<2>(low02, low13);
  rows[2] = zip_quads<0>(high02, high13);
  rows[3] = zip_quads<2>(high02, high13);
}

// `Size` whole vectors, `stride` floats apart. Several at once hide the latency of a chain of steps.
template <int Size>
struct Tile {
  static constexpr int size = Size, lanes = kLanes;
  int64_t offset, stride;
  LOWLIGHT_INLINE Vec mask(Vec value) const { return value; }
  LOWLIGHT_INLINE Vec get(const float* source, int u) const { return load(source + offset + u * stride); }
  LOWLIGHT_INLINE void put(float* target, const Vec* values, bool streamed = false) const {
    if (streamed)
      for (int u = 0; u < Size; ++u) stream(target + offset + u * stride, values[u]);
    else
      for (int u = 0; u < Size; ++u) store(target + offset + u * stride, values[u]);
  }
};

// One vector that the end of the data may cut short.
struct EdgeTile {
  static constexpr int size = 1;
  int64_t offset;
  int lanes;
  LOWLIGHT_INLINE Vec mask(Vec value) const { return lane_numbers() < lanes ? value : Vec{}; }
  LOWLIGHT_INLINE Vec get(const float* source, int) const { return load_part(source + offset, lanes); }
  LOWLIGHT_INLINE void put(float* target, const Vec* values, bool = false) const {
    store_part(target + offset, values[0], lanes);
  }
};

// Calls `body` with tiles that cover the vectors at offset, offset + stride, ... below `count`.
template <int Size = kUnroll, class Body>
LOWLIGHT_INLINE void for_tiles(int64_t offset, int64_t stride, int64_t count, Body body) {
  for (; offset + (Size - 1) * stride + kLanes <= count; offset += Size * stride) body(Tile<Size>{offset, stride});
  for (; offset < count; offset += stride) body(EdgeTile{offset, int(std::min<int64_t>(kLanes, count - offset))});
}

inline int64_t divide_up(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }

// Uninitialised working memory that shares no cache line with another thread's.
template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t count) : data_(static_cast<T*>(::operator new(count * sizeof(T), kLine))) {}
  operator T*() const { return data_.get(); }

 private:
  static constexpr std::align_val_t kLine{kLineBytes};
  struct Free {
    void operator()(T* data) const { ::operator delete(data, kLine); }
  };
  std::unique_ptr<T, Free> data_;
};

}  // namespace lowlight::LOWLIGHT_ISA

// GCC would compare and blend, which takes twice as long.
#ifdef __AVX2__
template <>
LOWLIGHT_INLINE lowlight::LOWLIGHT_ISA::Vec lowlight::relu(LOWLIGHT_ISA::Vec y) {
#ifdef __AVX512F__
  return _mm512_maskz_max_ps(0xffff, _mm512_setzero_ps(), y);
#else
  return _mm256_max_ps(_mm256_setzero_ps(), y);
#endif
}
#endif
