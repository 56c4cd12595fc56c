// A dense convolution with any odd kernel and any stride, as a matrix product that reads its patches in place.
#pragma once

#include "dense_layer.h"

namespace lowlight::LOWLIGHT_ISA::layers {

// The input is the concatenation of `parts`, in any layouts. Each row under the filter is read as one run of floats.
// Where it is not one, or needs padding, a patch of the input is first copied so that it is.
class GemmConv {
 public:
  GemmConv(const Views& parts, int64_t stride, const DenseLayer& layer)
      : parts_(parts),
        layer_(layer),
        stride_(stride),
        columns_(evenly(layer.out.w, kPatchFloats / (kLeastRows * stride * stride * layer.inputs), kBlockPixels)),
        pitch_(span(columns_, layer.width) * layer.inputs),
        rows_(evenly(layer.out.h, std::clamp(kPatchFloats / (stride * pitch_), kLeastRows, kMostRows))),
        down_(divide_up(layer.out.h, rows_)),
        across_(divide_up(layer.out.w, columns_)) {}

  int64_t patches() const { return layer_.out.n * down_ * across_; }
  int64_t scratch() const { return span(rows_, layer_.height) * pitch_; }

  void run(int64_t patch, float* scratch) const {
    const auto [n, top, left] = corner_of(patch);
    const Corner next = corner_of(std::min(patch + 1, patches() - 1));
    const int64_t rows = std::min(rows_, layer_.out.h - top), columns = std::min(columns_, layer_.out.w - left);
    const View& map = parts_[0];
    const int64_t first_row = top * stride_ - layer_.height / 2, first_column = left * stride_ - layer_.width / 2;
    const int64_t height = span(rows, layer_.height), width = span(columns, layer_.width);
    const bool has_runs = parts_.size() == 1 && map.stride_c == 1 && (layer_.width == 1 || map.stride_w == map.c);
    const bool inside =
        first_row >= 0 && first_column >= 0 && first_row + height <= map.h && first_column + width <= map.w;
    const float* corner = scratch;
    int64_t pitch = pitch_, pixel = layer_.inputs;
    if (has_runs && inside)
      corner = run_at(map, n, 0, first_row, first_column).data, pitch = map.stride_h, pixel = map.stride_w;
    else
      copy_patch(n, first_row, first_column, height, width, scratch);
    for (int64_t y = 0; y < rows; ++y) {
      // The same row of the next patch is asked for, so that it arrives during the arithmetic.
      const float* ahead = run_at(map, next.n, 0, (next.top + y) * stride_, next.left * stride_).data;
      const Row row{{n, top + y, left}, columns, corner + y * stride_ * pitch,
                    stride_ * pixel,    pitch,   map.stride_c == 1 ? ahead : nullptr};
      const auto run_vectors = [&](auto vectors, int64_t vector) {
        const bool is_common =
            !layer_.residual && layer_.lanes == kLanes && layer_.activation.kind <= Activation::kLeakyRelu;
        is_common ? multiply<vectors, true>(row, vector) : multiply<vectors, false>(row, vector);
      };
      // A lone vector has too few sums under way to hide their latency, so it joins the last pair.
      const bool ends_in_three = layer_.vectors % 2 && layer_.vectors > 1;
      for_vector_pairs(0, layer_.vectors - 3 * ends_in_three, run_vectors);
      if (ends_in_three) run_vectors(std::integral_constant<int, 3>{}, layer_.vectors - 3);
    }
  }

 private:
  static constexpr int64_t kPatchFloats = 16384, kLeastRows = 6, kMostRows = 12;
  static constexpr int kAhead = 512;  // how many floats of the output are asked for in advance

  struct Corner {  // of a patch's outputs
    int64_t n, top, left;
  };

  struct Row {
    Corner at;
    int64_t columns;
    const float* inputs;
    int64_t step, pitch;  // from one pixel's inputs to the next one's, and between the rows under the filter
    const float* ahead;
  };

  static int64_t evenly(int64_t length, int64_t most, int64_t multiple = 1) {
    return std::min(length, round_up(divide_up(length, divide_up(length, std::max<int64_t>(most, 1))), multiple));
  }

  Corner corner_of(int64_t patch) const {
    return {patch / across_ / down_, patch / across_ % down_ * rows_, patch % across_ * columns_};
  }

  // The pixels of the input that so many of the output read.
  int64_t span(int64_t outputs, int64_t side) const { return (outputs - 1) * stride_ + side; }

  void copy_patch(int64_t n, int64_t top, int64_t left, int64_t rows, int64_t columns, float* to) const {
    const int64_t channels = layer_.inputs, first = std::max<int64_t>(-left, 0);
    const int64_t end = std::min(columns, parts_[0].w - left);
    for (int64_t y = top; y < top + rows; ++y, to += pitch_) {
      if (y < 0 || y >= parts_[0].h) {
        std::fill_n(to, columns * channels, 0.0f);
        continue;
      }
      std::fill_n(to, first * channels, 0.0f);
      std::fill_n(to + end * channels, (columns - end) * channels, 0.0f);
      float* target = to + first * channels;
      for (const View& part : parts_) {
        copy_run(run_at(part, n, 0, y, left + first), {target, 1, channels}, part.c, end - first);
        target += part.c;
      }
    }
  }

  // `IsCommon`: there is no residual, the vectors are whole, and the activation needs no registers to speak of.
  template <int Vectors, bool IsCommon>
  LOWLIGHT_NOINLINE void multiply(const Row& row, int64_t vector) const {
    constexpr int kPixels = Vectors == 3 ? kBlockPixels * 2 / 3 : kBlockPixels;
    const auto [n, y, left] = row.at;
    const Run out = run_at(layer_.out, n, 0, y, left);
    const Run addend = !IsCommon && layer_.residual ? run_at(*layer_.residual, n, 0, y, left) : Run{};
    const int64_t channels[3] = {layer_.channel(vector), layer_.channel(vector + 1), layer_.channel(vector + 2)};
    const int64_t length = layer_.width * layer_.inputs, second = layer_.filter_floats, height = layer_.height;
    const int64_t pitch = row.pitch, columns = row.columns, lanes = IsCommon ? kLanes : layer_.lanes;
    const float *const filters = layer_.filter(vector), *const biases = layer_.bias(vector);
    const float* const factors = layer_.factors(n, vector);
    const Activation activation = layer_.activation;
    const int64_t ahead_rows = row.ahead && vector == 0 ? stride_ : 0, ahead_pitch = parts_[0].stride_h;
    const int64_t ahead_step = stride_ * parts_[0].stride_w;
    int64_t inputs[kPixels], places[kPixels];  // a row shorter than a block repeats its last pixel
    for (int p = 0; p < kPixels; ++p) places[p] = std::min<int64_t>(p, columns - 1), inputs[p] = places[p] * row.step;

    for (int64_t first = 0; first < columns; first += kPixels) {
      const int64_t x = std::max<int64_t>(std::min(first, columns - kPixels), 0);  // the last block overlaps
      for (int64_t r = 0; r < ahead_rows; ++r)
        for (int64_t i = x * ahead_step; i < (x + kPixels) * ahead_step; i += 16)
          __builtin_prefetch(row.ahead + r * ahead_pitch + i, 0, 2);
      Vec sums[kPixels * Vectors];
#pragma GCC unroll 24
      for (int k = 0; k < kPixels * Vectors; ++k) sums[k] = load(biases + k % Vectors * kLanes);
      const float *filter = filters, *line = row.inputs + x * row.step;
      for (int64_t r = 0; r < height; ++r, line += pitch)
        for (const float* value = line; value < line + length; ++value, filter += kLanes) {
#pragma GCC unroll 24
          for (int k = 0; k < kPixels * Vectors; ++k)
            sums[k] += value[inputs[k / Vectors]] * load(filter + k % Vectors * second);
        }
      if (!IsCommon) activation.apply(sums);
      if (IsCommon && activation.kind == Activation::kRelu) Activation{Activation::kRelu}.apply(sums);
      if (IsCommon && activation.kind == Activation::kLeakyRelu)
        Activation{Activation::kLeakyRelu, activation.slope}.apply(sums);
#pragma GCC unroll 12
      for (int p = 0; p < kPixels; ++p) {
        float* const to = out.data + (x + places[p]) * out.pixel;
        __builtin_prefetch(to + channels[0] + kAhead, 1);
#pragma GCC unroll 3
        for (int v = 0; v < Vectors; ++v) {
          Vec value = sums[p * Vectors + v] * load(factors + v * kLanes);
          if (addend.data) value += load_part(addend.data + (x + places[p]) * addend.pixel + channels[v], lanes);
          store_part(to + channels[v], value, lanes);
        }
      }
    }
  }

  const Views& parts_;
  const DenseLayer& layer_;
  const int64_t stride_, columns_, pitch_, rows_, down_, across_;
};

inline void convolve_by_gemm(int threads, const Views& parts, int64_t stride, const DenseLayer& layer) {
  const GemmConv conv(parts, stride, layer);
  const int64_t patches = conv.patches(), pixels = layer.out.n * layer.out.h * layer.out.w;
  const auto share = [&](Team team, Buffer<float>& scratch) {
    for (int64_t patch = team.begin(patches); patch < team.end(patches); ++patch) conv.run(patch, scratch);
  };
  const int64_t work = patches > 1 ? pixels * layer.vectors * layer.filter_floats / 16 : 0;
  run_workers<Buffer<float>>(useful_threads(threads, work), share, conv.scratch());
}

}  // namespace lowlight::LOWLIGHT_ISA::layers
