// The sum of outer products that a weight's gradient is: sums[i][j] += left[p][i] * right[p][j] over all p.
#pragma once

#include "rows.h"

namespace lowlight::LOWLIGHT_ISA::layers {

struct Matrix {
  const float* data;
  int64_t pitch, columns;
};

constexpr int kLineFloats = kLineBytes / sizeof(float);

// Matrices that are needed next. Each block of products prefetches a piece, a cache line at each step.
class Upcoming {
 public:
  void add(Matrix matrix, int64_t rows) {
    for (int64_t c = 0; c < matrix.pitch && count_ < kMost; c += kLineFloats)
      pieces_[count_++] = matrix.data + c * rows;
  }

  const float* take() { return taken_ < count_ ? pieces_[taken_++] : nullptr; }

 private:
  static constexpr int kMost = 16;
  const float* pieces_[kMost];
  int count_ = 0, taken_ = 0;
};

template <int Rows, int Vectors, bool Prefetches>
__attribute__((noinline)) void add_block_products(const float* left, int64_t left_pitch, const float* right,
                                                  int64_t right_pitch, int64_t count, float* sums, int64_t columns,
                                                  const float* ahead) {
  Vec totals[Rows * Vectors] = {};
  for (; count > 0; --count, left += left_pitch, right += right_pitch) {
    if (Prefetches) __builtin_prefetch(ahead, 0, 2), ahead += kLineFloats;
#pragma GCC unroll 24
    for (int k = 0; k < Rows * Vectors; ++k) totals[k] += left[k / Vectors] * load(right + k % Vectors * kLanes);
  }
#pragma GCC unroll 24
  for (int k = 0; k < Rows * Vectors; ++k) {
    float* sum = sums + k / Vectors * columns + k % Vectors * kLanes;
    store(sum, load(sum) + totals[k]);
  }
}

// `right.columns` is a multiple of kLanes, and the pitch of `sums`.
inline void add_outer_products(Matrix left, Matrix right, int64_t count, float* sums, Upcoming* upcoming = nullptr) {
  // Blocks are as large as the registers allow, since fewer than ten sums would each wait for its last addition.
  constexpr int kTotals = kLanes == 16 ? 24 : 12;
  const auto down = [&](auto vectors, int64_t j) LOWLIGHT_LAMBDA {
    int64_t i = 0;
    const auto blocks = [&](auto rows) LOWLIGHT_LAMBDA {
      for (; i + rows <= left.columns; i += rows) {
        const float* ahead = upcoming ? upcoming->take() : nullptr;
        const auto add = ahead ? add_block_products<rows, vectors, true> : add_block_products<rows, vectors, false>;
        add(left.data + i, left.pitch, right.data + j, right.pitch, count, sums + i * right.columns + j, right.columns,
            ahead);
      }
    };
    blocks(std::integral_constant<int, std::min(kTotals / vectors, 16)>{});
    blocks(std::integral_constant<int, 4>{});
    blocks(std::integral_constant<int, 3>{});
    blocks(std::integral_constant<int, 2>{});
    blocks(std::integral_constant<int, 1>{});
  };
  int64_t j = 0;
  for (int64_t rest; (rest = (right.columns - j) / kLanes) == 3 || rest > 4; j += 3 * kLanes)
    down(std::integral_constant<int, 3>{}, j);
  for (; j + 2 * kLanes <= right.columns; j += 2 * kLanes) down(std::integral_constant<int, 2>{}, j);
  if (j < right.columns) down(std::integral_constant<int, 1>{}, j);
}

}  // namespace lowlight::LOWLIGHT_ISA::layers
