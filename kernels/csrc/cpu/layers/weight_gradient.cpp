// The gradients of dense convolutions' weights and biases, for channels_last maps. Compiled for each instruction set.
#include "weight_gradient.h"

#include "winograd_gradient.h"

namespace lowlight::LOWLIGHT_ISA::layers {

inline Matrix row_of(const View& map, int64_t n, int64_t y) {
  return {run_at(map, n, 0, y, 0).data, map.stride_w, map.c};
}

// For `Pixels` pixels of a gated 1x1 convolution: the gate's gradient, and `gated`, which is `grad` times the gate.
// `weight` is (inputs, pitch), and `pitch` a multiple of 16.
template <int Pixels>
LOWLIGHT_INLINE void gate_backward(Run x, int64_t inputs, const float* weight, int64_t pitch, const float* grad,
                                   Run gate, float* gated, Run gate_grad) {
  constexpr int kVectors = kLanes == 16 ? 1 : 2;
  Vec totals[Pixels] = {};
  for (int64_t o = 0; o < pitch; o += kVectors * kLanes) {
    Vec ungated[Pixels * kVectors] = {};
    for (int64_t i = 0; i < inputs; ++i)
#pragma GCC unroll 12
      for (int k = 0; k < Pixels * kVectors; ++k)
        ungated[k] += x.data[k / kVectors * x.pixel + i] * load(weight + i * pitch + o + k % kVectors * kLanes);
#pragma GCC unroll 12
    for (int k = 0; k < Pixels * kVectors; ++k) {
      const int64_t p = k / kVectors, at = p * pitch + o + k % kVectors * kLanes;
      totals[p] += ungated[k] * load(grad + at), store(gated + at, gate.data[p * gate.pixel] * load(grad + at));
    }
  }
  for (int p = 0; p < Pixels; p += 4) {
    Vec four[4];
    for (int k = 0; k < 4; ++k) four[k] = totals[std::min(p + k, Pixels - 1)];
    transpose_quads(four);
    const Vec quads = (four[0] + four[1]) + (four[2] + four[3]);
    for (int k = 0; k < std::min(4, Pixels - p); ++k) {
      float total = quads[k];
      for (int lane = 4 + k; lane < kLanes; lane += 4) total += quads[lane];
      gate_grad.data[(p + k) * gate_grad.pixel] = total;
    }
  }
}

// For the convolution of the concatenated `parts`, with stride 1. Each image is cut into the same number of bands, and
// each band has sums of its own. With P the outputs rounded up to 16, `bias_sums` is (bands, P, 1, 1), and
// `weight_sums` is (bands, kernel rows, inputs, kernel columns * P), with the kernel's columns from right to left.
//
// If there is an activation, `out` is its output and `inner_grad` gets the gradient before it. If a 1x1 convolution's
// first part has a `gate`, `gated_weight` is that part's weight as (inputs, P), and `gate_grad` gets its gradient.
void weight_gradient(int threads, Views parts, View grad, std::optional<View> out, int kind, float slope,
                     std::optional<View> inner_grad, std::optional<View> gate, std::optional<View> gated_weight,
                     std::optional<View> gate_grad, View weight_sums, View bias_sums) {
  const int64_t pitch = bias_sums.c, columns = weight_sums.w, taps = columns / pitch, bands = weight_sums.n / grad.n;
  const int64_t line = (grad.w + taps) * pitch;
  const Activation activation{kind, slope};
  threads = useful_threads(threads, grad.n * grad.h * grad.w * pitch);
  for_tasks(threads, weight_sums.n, 2 * line, [=](float* row, int64_t task) {
    const int64_t n = task / bands, band = task % bands;
    float *sums = run_at(weight_sums, task, 0, 0, 0).data, *bias = run_at(bias_sums, task, 0, 0, 0).data;
    float *centre = row + taps / 2 * pitch, *gated = row + line;
    std::fill_n(sums, weight_sums.stride_n, 0.0f), std::fill_n(bias, pitch, 0.0f);
    for (int64_t y = grad.h * band / bands; y < grad.h * (band + 1) / bands; ++y) {
      for (int64_t o = 0; o < grad.c; o += kLanes) {
        const int lanes = std::min<int64_t>(kLanes, grad.c - o);
        const Run from = run_at(grad, n, o, y, 0), result = out ? run_at(*out, n, o, y, 0) : Run{};
        const Run to = out ? run_at(*inner_grad, n, o, y, 0) : Run{};
        const auto copy = [&](int64_t p, int lanes, bool activates) LOWLIGHT_LAMBDA {
          Vec value = load_part(from.data + p * from.pixel, lanes);
          if (activates) {
            value = activation.backward(value, load_part(result.data + p * result.pixel, lanes));
            store_part(to.data + p * to.pixel, value, lanes);
          }
          store(centre + p * pitch + o, value);
          return value;
        };
        const auto plain = [&](int64_t p) LOWLIGHT_LAMBDA { return copy(p, kLanes, false); };
        Vec total{};
        int64_t p = 0;
        for (; !out && lanes == kLanes && p + 4 <= grad.w; p += 4)
          total += (plain(p) + plain(p + 1)) + (plain(p + 2) + plain(p + 3));
        for (; p < grad.w; ++p) total += copy(p, lanes, bool(out));
        store(bias + o, load(bias + o) + total);
      }
      const auto gate_at = [&](auto pixels, int64_t p) LOWLIGHT_LAMBDA {
        gate_backward<pixels>(run_at(parts[0], n, 0, y, p), parts[0].c, dense(*gated_weight), pitch, row + p * pitch,
                              run_at(*gate, n, 0, y, p), gated + p * pitch, run_at(*gate_grad, n, 0, y, p));
      };
      if (gate) {
        int64_t p = 0;
        for (; p + 4 <= grad.w; p += 4) gate_at(std::integral_constant<int, 4>{}, p);
        for (; p < grad.w; ++p) gate_at(std::integral_constant<int, 1>{}, p);
      }
      Upcoming next_row;
      next_row.add(row_of(grad, n, y + 1), grad.w);
      if (out) next_row.add(row_of(*out, n, y + 1), grad.w);
      for (const View& part : parts) next_row.add(row_of(part, n, y + 1 + weight_sums.c / 2), grad.w);
      for (int64_t tap = 0; tap < weight_sums.c; ++tap) {
        const int64_t source = y + tap - weight_sums.c / 2;
        float* target = sums + tap * weight_sums.stride_c;
        for (size_t part = 0; source >= 0 && source < grad.h && part < parts.size(); ++part) {
          // Past a pixel's channels come those of the next, so the taps of a kernel's row are just more columns.
          const Matrix grads{gate && part == 0 ? gated : row, pitch, columns};
          add_outer_products(row_of(parts[part], n, source), grads, grad.w, target, &next_row);
          target += parts[part].c * columns;
        }
      }
    }
  });
}

void winograd_weight_gradient(int threads, View x, View grad, std::optional<View> out, int kind, float slope,
                              std::optional<View> inner_grad, View grad_weight, View grad_bias) {
  const winograd::WeightGradient gradient(x, grad, out.value_or(grad), {kind, slope}, inner_grad.value_or(grad));
  winograd::weight_gradient(threads, gradient, grad_weight, grad_bias);
}

}  // namespace lowlight::LOWLIGHT_ISA::layers
