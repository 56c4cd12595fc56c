// The gradients of a 3x3 convolution's weight and bias by Winograd's F(4x4, 3x3).
//
// With y = A^T [(G g) * (B^T d)], the filter's gradient is G^T [(A dy) * (B^T d)]. The products are summed over all
// tiles first, so G^T is applied once.
#pragma once

#include "activation.h"
#include "outer_products.h"
#include "winograd_transforms.h"

namespace lowlight::LOWLIGHT_ISA::layers::winograd {

// A y
LOWLIGHT_INLINE void transform_output_gradient(const Vec (&y)[kOutputs], Vec (&m)[kInputs]) {
  const Vec even_a = y[0] + a2 * y[2], odd_a = y[1] + a2 * y[3], even_b = y[0] + b2 * y[2], odd_b = y[1] + b2 * y[3];
  m[0] = y[0];
  m[1] = even_a + a * odd_a;
  m[2] = even_a - a * odd_a;
  m[3] = even_b + b * odd_b;
  m[4] = even_b - b * odd_b;
  m[5] = y[3];
}

// G^T u
LOWLIGHT_INLINE void transform_filter_gradient(const Vec (&u)[kInputs], Vec (&g)[3]) {
  constexpr float over_a = 1 / (2 * a2 * (a2 - b2)), over_b = 1 / (2 * b2 * (b2 - a2));
  const Vec even_a = (u[1] + u[2]) * over_a, even_b = (u[3] + u[4]) * over_b;
  g[0] = u[0] * (1 / (a2 * b2)) + even_a + even_b;
  g[1] = (u[1] - u[2]) * (a * over_a) + (u[3] - u[4]) * (b * over_b);
  g[2] = a2 * even_a + b2 * even_b + u[5];
}

// All maps have their channels innermost. With an activation, `out` is its output, and `inner_grad` gets the gradient
// before it.
class WeightGradient {
 public:
  WeightGradient(const View& x, const View& grad, const View& out, Activation activation, const View& inner_grad)
      : x_(x),
        grad_(grad),
        out_(out),
        inner_grad_(inner_grad),
        activation_(activation),
        inputs_(round_up(x.c, kLanes)),
        outputs_(round_up(grad.c, kLanes)),
        point_floats_(staggered(kTiles * (inputs_ + outputs_))),
        down_(divide_up(x.h, kOutputs)),
        across_(divide_up(x.w, kOutputs)) {}

  int64_t tiles() const { return x_.n * down_ * across_; }
  int64_t scratch() const { return kPoints * point_floats_; }
  int64_t sums() const { return (kPoints * x_.c + 1) * outputs_; }  // as (point, input, output), then the bias

  void add_tiles(int64_t begin, int64_t end, float* scratch, float* sums) const {
    float *transformed_grads = scratch + kTiles * inputs_, *bias = sums + kPoints * x_.c * outputs_;
    Corner next{begin / across_ / down_, begin / across_ % down_ * kOutputs, begin % across_ * kOutputs};
    for (; begin < end; begin += kTiles) {
      const int64_t count = std::min(kTiles, end - begin);
      for (int64_t tile = 0; tile < count; ++tile, advance(next)) {
        transform_x(next.n, next.y, next.x, scratch + tile * inputs_);
        transform_grad(next.n, next.y, next.x, transformed_grads + tile * outputs_, bias);
      }
      Corner ahead = next;
      for (int point = 0; point < kPoints; ++point) {
        if (point < kTiles) prefetch(ahead), advance(ahead);  // the next tiles arrive during the arithmetic
        add_outer_products({scratch + point * point_floats_, inputs_, x_.c},
                           {transformed_grads + point * point_floats_, outputs_, outputs_}, count,
                           sums + point * x_.c * outputs_);
      }
    }
  }

  void finish(const float* sums, const View& grad_weight, const View& grad_bias) const {
    for (int64_t i = 0; i < x_.c; ++i)
      for (int64_t o = 0; o < grad_.c; o += kLanes)
        transform_square<kInputs, 3, transform_filter_gradient>(
            [&](int row, int column) { return load(sums + ((row * kInputs + column) * x_.c + i) * outputs_ + o); },
            [&](int row, Vec(&taps)[3]) {
              for (int column = 0; column < 3; ++column)
                for (int lane = 0; lane < std::min<int64_t>(kLanes, grad_.c - o); ++lane)
                  *run_at(grad_weight, o + lane, i, row, column).data = taps[column][lane];
            });
    std::copy_n(sums + kPoints * x_.c * outputs_, grad_.c, floats(grad_bias));
  }

 private:
  static constexpr int64_t kTiles = 24;  // are transformed before their products are added to the sums

  struct Corner {  // of a tile's outputs
    int64_t n, y, x;
  };

  struct Square {  // one vector of each pixel in a tile
    float* corner;
    int64_t row_stride, pixel_stride;

    LOWLIGHT_INLINE float* at(int row, int column) const { return corner + row * row_stride + column * pixel_stride; }
  };

  static Square square_of(const View& map, int64_t n, int64_t c, int64_t y, int64_t x) {
    return {run_at(map, n, c, y, x).data, map.stride_h, map.stride_w};
  }

  void advance(Corner& at) const {
    if ((at.x += kOutputs) >= x_.w) at.x = 0, at.y += kOutputs;
    if (at.y >= x_.h) at.y = 0, ++at.n;
  }

  // It must be inlined: GCC drops a call to a function that only prefetches.
  LOWLIGHT_INLINE void prefetch(const Corner& at) const {
    const auto rows_from = [&](const View& map, int64_t y) LOWLIGHT_LAMBDA {
      const Square tile = square_of(map, at.n, 0, y, at.x);
      for (int64_t c = 0; c < map.c; c += kLineFloats)
        for (int k = 0; k < kOutputs * kOutputs; ++k) __builtin_prefetch(tile.at(k / kOutputs, k % kOutputs) + c, 0, 2);
    };
    rows_from(x_, at.y + 1), rows_from(grad_, at.y);
    if (activation_.kind != Activation::kNone) rows_from(out_, at.y);
  }

  template <int From, void (&transform)(const Vec (&)[From], Vec (&)[kInputs])>
  __attribute__((noinline)) static void transform_vector(const Square& square, float* to, int64_t point_floats) {
    const Square from = square;
    transform_square<From, kInputs, transform>([&](int row, int column)
                                                   LOWLIGHT_LAMBDA { return rounded(load(from.at(row, column))); },
                                               [&](int, Vec(&values)[kInputs]) LOWLIGHT_LAMBDA {
#pragma GCC unroll 6
                                                 for (int column = 0; column < kInputs; ++column, to += point_floats)
                                                   store(to, values[column]);
                                               });
  }

  void transform_x(int64_t n, int64_t y, int64_t x, float* to) const {
    const bool inside = y > 0 && x > 0 && y + kOutputs < x_.h && x + kOutputs < x_.w;
    for (int64_t c = 0; c < x_.c; c += kLanes) {
      const int lanes = std::min<int64_t>(kLanes, x_.c - c);
      Square square = square_of(x_, n, c, y - 1, x - 1);
      Vec padded[kInputs][kInputs];
      if (!inside || lanes < kLanes) {
        for (int row = 0; row < kInputs; ++row)
          for (int column = 0; column < kInputs; ++column) {
            const bool exists = y + row > 0 && y + row <= x_.h && x + column > 0 && x + column <= x_.w;
            padded[row][column] = exists ? load_part(square.at(row, column), lanes) : Vec{};
          }
        square = {reinterpret_cast<float*>(padded), kInputs * kLanes, kLanes};
      }
      transform_vector<kInputs, transform_input>(square, to + c, point_floats_);
    }
  }

  void transform_grad(int64_t n, int64_t y, int64_t x, float* to, float* bias) const {
    const int rows = std::min<int64_t>(kOutputs, x_.h - y), columns = std::min<int64_t>(kOutputs, x_.w - x);
    const int kind = activation_.kind;
    for (int64_t c = 0; c < grad_.c; c += kLanes) {
      const Square grads = square_of(grad_, n, c, y, x), outs = square_of(out_, n, c, y, x);
      const Square inners = square_of(inner_grad_, n, c, y, x);
      Vec tile[kOutputs][kOutputs], total{};
      const auto read = [&](Activation activation, int rows, int columns, int lanes) LOWLIGHT_LAMBDA {
#pragma GCC unroll 4
        for (int row = 0; row < rows; ++row) {
          Vec sum{};
#pragma GCC unroll 4
          for (int column = 0; column < columns; ++column) {
            Vec value = load_part(grads.at(row, column), lanes);
            if (activation.kind != Activation::kNone) {
              value = activation.backward(value, load_part(outs.at(row, column), lanes));
              store_part(inners.at(row, column), value, lanes);
            }
            tile[row][column] = value, sum += value;
          }
          total += sum;
        }
      };
      // With constants the common cases have no branches.
      const int lanes = std::min<int64_t>(kLanes, grad_.c - c);
      if (rows < kOutputs || columns < kOutputs || lanes < kLanes)
        std::memset(tile, 0, sizeof tile), read(activation_, rows, columns, lanes);
      else if (kind == Activation::kLeakyRelu)
        read({Activation::kLeakyRelu, activation_.slope}, kOutputs, kOutputs, kLanes);
      else
        read(activation_, kOutputs, kOutputs, kLanes);
      store(bias + c, load(bias + c) + total);
      const Square square{reinterpret_cast<float*>(tile), kOutputs * kLanes, kLanes};
      transform_vector<kOutputs, transform_output_gradient>(square, to + c, point_floats_);
    }
  }

  const View x_, grad_, out_, inner_grad_;
  const Activation activation_;
  const int64_t inputs_, outputs_, point_floats_, down_, across_;
};

inline void weight_gradient(int threads, const WeightGradient& gradient, const View& grad_weight,
                            const View& grad_bias) {
  const int64_t tiles = gradient.tiles(), size = staggered(gradient.sums());
  threads = useful_threads(threads, tiles * grad_weight.n * grad_weight.c * 2);
  const Scratch sums(threads * size);
  const auto share = [&](Team team, Buffer<float>& scratch) {
    gradient.add_tiles(team.begin(tiles), team.end(tiles), scratch, sums + team.rank * size);
  };
  run_workers<Buffer<float>>(threads, share, gradient.scratch());
  for (int rank = 1; rank < threads; ++rank) copy_lines(sums, 0, sums + rank * size, 0, sums, 0, 1, size);
  gradient.finish(sums, grad_weight, grad_bias);
}

}  // namespace lowlight::LOWLIGHT_ISA::layers::winograd
