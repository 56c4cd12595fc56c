// Presents a tensor of any strides and dtype as dense float32, a piece at a time. Dense float32 is used in place.
#pragma once

#include "../view.h"
#include "simd.h"

namespace lowlight::LOWLIGHT_ISA {

inline bool channels_innermost(const View& view) { return view.c > 1 && view.stride_c == 1 && view.h * view.w > 1; }

inline int element_bytes(DType dtype) { return dtype == DType::float32 ? 4 : 2; }

// Whether an output is too large to be in the cache when its reader comes.
inline bool worth_streaming(const View& out) {
  return out.n * out.c * out.h * out.w * element_bytes(out.dtype) >= 16 << 20;
}

inline char* element(const View& view, int64_t n, int64_t c, int64_t h = 0, int64_t w = 0) {
  const int64_t index = n * view.stride_n + c * view.stride_c + h * view.stride_h + w * view.stride_w;
  return static_cast<char*>(view.data) + index * element_bytes(view.dtype);
}

inline void read_run(const char* source, DType dtype, int64_t stride, int64_t count, float* __restrict target) {
  if (dtype == DType::float32) {
    const float* values = reinterpret_cast<const float*>(source);
    // Constant strides vectorise. 3 is a channel of a channels_last image.
    if (stride == 0)
      std::fill_n(target, count, *values);
    else if (stride == 1)
      std::copy_n(values, count, target);
    else if (stride == 3)
      for (int64_t i = 0; i < count; ++i) target[i] = values[3 * i];
    else
      for (int64_t i = 0; i < count; ++i) target[i] = values[i * stride];
    return;
  }
  const uint16_t* values = reinterpret_cast<const uint16_t*>(source);
  const auto widen = [dtype](Halves halves) {
    return dtype == DType::float16 ? from_float16(halves) : from_bfloat16(halves);
  };
  int64_t i = 0;
  for (Halves halves; stride == 1 && i + kLanes <= count; i += kLanes) {
    std::memcpy(&halves, values + i, sizeof halves);
    store(target + i, widen(halves));
  }
  for (; i < count; i += kLanes) {
    const int lanes = std::min<int64_t>(kLanes, count - i);
    Halves halves{};
    for (int lane = 0; lane < lanes; ++lane) halves[lane] = values[(i + lane) * stride];
    store_part(target + i, widen(halves), lanes);
  }
}

inline void write_run(const float* source, int64_t count, char* target, DType dtype, int64_t stride) {
  if (dtype == DType::float32) {
    float* values = reinterpret_cast<float*>(target);
    if (stride == 1)
      std::copy_n(source, count, values);
    else
      for (int64_t i = 0; i < count; ++i) values[i * stride] = source[i];
    return;
  }
  uint16_t* values = reinterpret_cast<uint16_t*>(target);
  const auto narrow = [dtype](Vec value) { return dtype == DType::float16 ? to_float16(value) : to_bfloat16(value); };
  int64_t i = 0;
  for (; stride == 1 && i + kLanes <= count; i += kLanes) {
    const Halves halves = narrow(load(source + i));
    std::memcpy(values + i, &halves, sizeof halves);
  }
  for (; i < count; i += kLanes) {
    const int lanes = std::min<int64_t>(kLanes, count - i);
    const Halves halves = narrow(load_part(source + i, lanes));
    for (int lane = 0; lane < lanes; ++lane) values[(i + lane) * stride] = halves[lane];
  }
}

// Channels c to c + group of image n, in the order (row, column, channel).
class Sequence {
 public:
  Sequence(const View& view, int64_t n, int64_t c, int64_t group) : base_(element(view, n, c)), dtype_(view.dtype) {
    // Merges neighbouring dimensions, to make the innermost runs as long as they can be.
    const int64_t sizes[] = {group, view.w, view.h}, strides[] = {view.stride_c, view.stride_w, view.stride_h};
    int used = 0;
    for (int i = 0; i < 3; ++i) {
      if (sizes[i] == 1) continue;
      if (used && strides[i] == size_[used - 1] * stride_[used - 1]) {
        size_[used - 1] *= sizes[i];
      } else {
        size_[used] = sizes[i];
        stride_[used++] = strides[i];
      }
    }
    dense_ = used <= 1 && stride_[0] == 1;
    in_place_ = dense_ && dtype_ == DType::float32;
    large_ = worth_streaming(view);
  }

  bool in_place() const { return in_place_; }

  bool streams(int64_t begin) const { return large_ && in_place_ && starts_a_line(at(begin)); }
  Prefetch prefetch(int64_t begin) const {
    return dense_ ? Prefetch{at(begin), element_bytes(dtype_)} : Prefetch{base_, 0};
  }

  const float* read(int64_t begin, int64_t count, float* buffer) const {
    if (in_place_) return reinterpret_cast<const float*>(base_) + begin;
    gather(begin, count, buffer);
    return buffer;
  }

  // Where to put values for `commit`. Only outputs are written, and they are dense.
  float* target(int64_t begin, float* buffer) const {
    return in_place_ ? reinterpret_cast<float*>(base_) + begin : buffer;
  }

  void commit(int64_t begin, int64_t count, const float* values) const {
    if (!in_place_) write_run(values, count, at(begin * stride_[0]), dtype_, stride_[0]);
  }

 private:
  char* at(int64_t index) const { return base_ + index * element_bytes(dtype_); }

  void gather(int64_t begin, int64_t count, float* buffer) const {
    int64_t inner = begin % size_[0], middle = begin / size_[0] % size_[1], outer = begin / size_[0] / size_[1];
    while (count > 0) {
      const int64_t run = std::min(count, size_[0] - inner);
      read_run(at(inner * stride_[0] + middle * stride_[1] + outer * stride_[2]), dtype_, stride_[0], run, buffer);
      buffer += run;
      count -= run;
      inner = 0;
      if (++middle == size_[1]) middle = 0, ++outer;
    }
  }

  char* base_;
  DType dtype_;
  bool dense_, in_place_, large_;
  int64_t size_[3] = {1, 1, 1}, stride_[3] = {1, 0, 0};
};

}  // namespace lowlight::LOWLIGHT_ISA
