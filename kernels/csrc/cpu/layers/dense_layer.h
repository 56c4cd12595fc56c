// What the dense convolutions share. Their vectors run along the output's channels, which are innermost.
#pragma once

#include "activation.h"
#include "rows.h"

// For an inner loop that needs all the registers to itself.
#define LOWLIGHT_NOINLINE __attribute__((noinline))

namespace lowlight::LOWLIGHT_ISA::layers {

// A block of sums is this many pixels or tiles by one or two vectors of channels, and fills the registers.
constexpr int kBlockPixels = kLanes == 16 ? 12 : 6;

// The first channel of a vector. The last vector overlaps the one before it, so that it too is whole.
inline int64_t first_channel(int64_t vector, int64_t channels) {
  return std::min(vector * kLanes, std::max<int64_t>(channels - kLanes, 0));
}

// Calls body(vectors, first) for the vectors from `begin` to `end`: two at a time, and then an odd one.
template <class Body>
LOWLIGHT_INLINE void for_vector_pairs(int64_t begin, int64_t end, Body body) {
  for (; begin + 2 <= end; begin += 2) body(std::integral_constant<int, 2>{}, begin);
  if (begin < end) body(std::integral_constant<int, 1>{}, begin);
}

// out = residual + factor * activation(convolution + bias), with a factor for each image and channel, which are its
// innermost. The filter is the sum of `weights`, centred on each other, and the bias that of `biases`. They are packed
// on every call, which takes about as long as checking a packed copy would.
class DenseLayer {
 public:
  DenseLayer(int threads, const Views& weights, const Views& biases, bool flipped, Activation activation,
             std::optional<View> factor, std::optional<View> residual, const View& out)
      : out(out),
        residual(residual),
        activation(activation),
        height(largest(weights, &View::h)),
        width(largest(weights, &View::w)),
        inputs(weights[0].c),
        vectors(divide_up(out.c, kLanes)),
        filter_floats(height * width * inputs * kLanes),
        lanes(std::min<int64_t>(kLanes, out.c)),
        has_factor_(factor.has_value()),
        packed_(vectors * (filter_floats + kLanes * (factor ? 1 + out.n : 2))) {
    for_tasks(useful_threads(threads, vectors * filter_floats), vectors, 0, [&](float*, int64_t vector) {
      std::fill_n(filter(vector), filter_floats, 0.0f);
      for (const View& weight : weights) add_weight(weight, flipped, vector);
      Vec sum{};
      for (const View& bias : biases)
        for (int lane = 0; lane < lanes; ++lane) sum[lane] += *run_at(bias, 0, channel(vector) + lane, 0, 0).data;
      store(this->bias(vector), sum);
      for (int64_t n = 0; n < (factor ? out.n : 1); ++n) {
        const Vec values = factor ? load_part(run_at(*factor, n, channel(vector), 0, 0).data, lanes) : broadcast(1.0f);
        store(factors(n, vector), values);
      }
    });
  }

  int64_t channel(int64_t vector) const { return first_channel(vector, out.c); }

  // As (row, column, input, lane).
  float* filter(int64_t vector) const { return packed_ + vector * filter_floats; }

  float* bias(int64_t vector) const { return filter(vectors) + vector * kLanes; }

  float* factors(int64_t n, int64_t vector) const { return bias(vectors * (1 + n * has_factor_) + vector); }

  // Stores one vector of a pixel, which lacks only its residual.
  LOWLIGHT_INLINE void put(int64_t n, int64_t y, int64_t x, int64_t vector, Vec value) const {
    if (residual) value += load_part(run_at(*residual, n, channel(vector), y, x).data, lanes);
    store_part(run_at(out, n, channel(vector), y, x).data, value, lanes);
  }

  const View out;
  const std::optional<View> residual;
  const Activation activation;
  const int64_t height, width, inputs, vectors, filter_floats;
  const int lanes;

 private:
  static int64_t largest(const Views& weights, int64_t View::* side) {
    int64_t most = 0;
    for (const View& weight : weights) most = std::max(most, weight.*side);
    return most;
  }

  void add_weight(const View& weight, bool flipped, int64_t vector) const {
    const int64_t top = (height - weight.h) / 2, left = (width - weight.w) / 2, stride = weight.stride_n;
    for (int64_t y = 0; y < weight.h; ++y)
      for (int64_t x = 0; x < weight.w; ++x) {
        const int64_t tap = (top + y) * width + left + x;
        float* to = filter(vector) + (flipped ? height * width - 1 - tap : tap) * inputs * kLanes;
        const float* from = run_at(weight, channel(vector), 0, y, x).data;
        for (int64_t c = 0; c < inputs; ++c, from += weight.stride_c, to += kLanes) {
          Vec column{};
#pragma GCC unroll 16
          for (int lane = 0; lane < kLanes; ++lane) column[lane] = from[std::min(lane, lanes - 1) * stride];
          store(to, load(to) + column);
        }
      }
  }

  const bool has_factor_;
  const Buffer<float> packed_;  // each vector's filter, then their biases, then each image's factors
};

}  // namespace lowlight::LOWLIGHT_ISA::layers
