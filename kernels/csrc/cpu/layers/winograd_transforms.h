// The one-dimensional transforms of Winograd's F(4, 3): y = A^T [(G g) * (B^T d)] (Lavin and Gray, 2016).
#pragma once

#include "../simd.h"

namespace lowlight::LOWLIGHT_ISA::layers::winograd {

constexpr int kOutputs = 4, kInputs = 6, kPoints = kInputs * kInputs;

// The points are 0, a, -a, b, -b and infinity. These round less than the usual 1 and 2.
constexpr float a = 0.625f, b = 1.5f, a2 = a * a, b2 = b * b;

// B^T d
LOWLIGHT_INLINE void transform_input(const Vec (&d)[kInputs], Vec (&v)[kInputs]) {
  const Vec even_a = d[4] - b2 * d[2], odd_a = d[3] - b2 * d[1];
  const Vec even_b = d[4] - a2 * d[2], odd_b = d[3] - a2 * d[1];
  v[0] = (d[4] - (a2 + b2) * d[2]) + a2 * b2 * d[0];
  v[1] = even_a + a * odd_a;
  v[2] = even_a - a * odd_a;
  v[3] = even_b + b * odd_b;
  v[4] = even_b - b * odd_b;
  v[5] = (d[5] - (a2 + b2) * d[3]) + a2 * b2 * d[1];
}

// G g
LOWLIGHT_INLINE void transform_filter(const Vec (&g)[3], Vec (&u)[kInputs]) {
  constexpr float over_a = 1 / (2 * a2 * (a2 - b2)), over_b = 1 / (2 * b2 * (b2 - a2));
  const Vec even_a = g[0] + a2 * g[2], even_b = g[0] + b2 * g[2];
  u[0] = g[0] * (1 / (a2 * b2));
  u[1] = (even_a + a * g[1]) * over_a;
  u[2] = (even_a - a * g[1]) * over_a;
  u[3] = (even_b + b * g[1]) * over_b;
  u[4] = (even_b - b * g[1]) * over_b;
  u[5] = g[2];
}

// A^T m
LOWLIGHT_INLINE void transform_output(const Vec (&m)[kInputs], Vec (&y)[kOutputs]) {
  const Vec even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
  y[0] = m[0] + even_a + even_b;
  y[1] = a * odd_a + b * odd_b;
  y[2] = a2 * even_a + b2 * even_b;
  y[3] = (m[5] + a * a2 * odd_a) + b * b2 * odd_b;
}

// A transform down the columns of a square and then along its rows. `get(row, column)` reads the square, and
// `put(row, values)` takes each row of the result.
template <int From, int To, void (&transform)(const Vec (&)[From], Vec (&)[To]), class Get, class Put>
LOWLIGHT_INLINE void transform_square(Get get, Put put) {
  Vec half[To][From];
#pragma GCC unroll 6
  for (int column = 0; column < From; ++column) {
    Vec before[From], after[To];
#pragma GCC unroll 6
    for (int row = 0; row < From; ++row) before[row] = get(row, column);
    transform(before, after);
#pragma GCC unroll 6
    for (int row = 0; row < To; ++row) half[row][column] = after[row];
  }
#pragma GCC unroll 6
  for (int row = 0; row < To; ++row) {
    Vec after[To];
    transform(half[row], after);
    put(row, after);
  }
}

}  // namespace lowlight::LOWLIGHT_ISA::layers::winograd
