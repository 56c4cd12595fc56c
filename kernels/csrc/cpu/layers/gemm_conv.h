// A dense convolution with any odd kernel and any stride, as a matrix product that reads its patches in place.
#pragma once

#include "dense_layer.h"

namespace lowlight::LOWLIGHT_ISA::layers {

// The input is the concatenation of `parts`, in any layouts. A patch of it at a time is copied with its padding and
// with its channels innermost, so that each row under the filter is one run of floats.
class GemmConv {
 public:
  GemmConv(const Views& parts, int64_t stride, const DenseLayer& layer)
      : parts_(parts),
        layer_(layer),
        stride_(stride),
        columns_(evenly(layer.out.w, kPatchFloats / (kLeastRows * stride * stride * layer.inputs))),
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
    const float* corner = scratch;
    int64_t row_step = pitch_ * stride_, pixel_step = layer_.inputs * stride_;
    if (const View& map = parts_[0]; layer_.height * layer_.width == 1 && map.c == layer_.inputs && map.stride_c == 1) {
      corner = run_at(map, n, 0, top * stride_, left * stride_).data;  // it needs no copy
      row_step = map.stride_h * stride_, pixel_step = map.stride_w * stride_;
    } else {
      copy_patch(n, top * stride_ - layer_.height / 2, left * stride_ - layer_.width / 2, span(rows, layer_.height),
                 span(columns, layer_.width), scratch);
    }
    const Run to = run_at(layer_.out, n, 0, top, left);
    const View& residual = layer_.residual ? *layer_.residual : layer_.out;
    const Run addend = run_at(residual, n, 0, top, left);
    const int64_t to_row = layer_.out.stride_h, addend_row = residual.stride_h;
    for (int64_t done = 0, y = 0, x = 0; done < rows * columns; done += kBlockPixels) {
      prefetch(next, y, x);
      Block block;
      block.n = n;
      const auto point_at = [&](int p, int64_t row, int64_t column) LOWLIGHT_LAMBDA {
        block.inputs[p] = corner + row * row_step + column * pixel_step;
        block.outputs[p] = to.data + row * to_row + column * to.pixel;
        block.addends[p] = addend.data + row * addend_row + column * addend.pixel;
      };
      if (x + kBlockPixels < columns) {
#pragma GCC unroll 12
        for (int p = 0; p < kBlockPixels; ++p) point_at(p, y, x + p);
        x += kBlockPixels;
      } else {
        for (int p = 0; p < kBlockPixels; ++p) {
          point_at(p, y, x);
          if (done + p + 1 < rows * columns && ++x == columns) x = 0, ++y;  // a short block repeats its last pixel
        }
      }
      for_vector_pairs(0, layer_.vectors, [&](auto vectors, int64_t vector) { multiply<vectors>(block, vector); });
    }
  }

 private:
  static constexpr int64_t kPatchFloats = 16384, kLeastRows = 6, kMostRows = 12;
  static constexpr int kAhead = 512;  // how many floats of the output are asked for in advance

  struct Corner {  // of a patch's outputs
    int64_t n, top, left;
  };

  struct Block {
    const float *inputs[kBlockPixels], *addends[kBlockPixels];
    float* outputs[kBlockPixels];
    int64_t n;
  };

  static int64_t evenly(int64_t length, int64_t most) {
    return divide_up(length, divide_up(length, std::max<int64_t>(most, kBlockPixels)));
  }

  Corner corner_of(int64_t patch) const {
    return {patch / across_ / down_, patch / across_ % down_ * rows_, patch % across_ * columns_};
  }

  // Asks for the input of the same block in the next patch, so that it arrives during the arithmetic.
  LOWLIGHT_INLINE void prefetch(const Corner& next, int64_t y, int64_t x) const {
    for (const View& part : parts_)
      for (int64_t row = 0; row < stride_ && part.stride_c == 1; ++row) {
        const float* pixels = run_at(part, next.n, 0, (next.top + y) * stride_ + row, (next.left + x) * stride_).data;
        for (int64_t i = 0; i < kBlockPixels * stride_ * part.stride_w; i += 16) __builtin_prefetch(pixels + i, 0, 2);
      }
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

  template <int Vectors>
  LOWLIGHT_NOINLINE void multiply(const Block& block, int64_t vector) const {
    Vec sums[kBlockPixels * Vectors];
#pragma GCC unroll 24
    for (int k = 0; k < kBlockPixels * Vectors; ++k) sums[k] = load(layer_.bias(vector + k % Vectors));
    const float* filter = layer_.filter(vector);
    const int64_t length = layer_.width * layer_.inputs, second = layer_.filter_floats;
    for (int64_t start = 0; start < layer_.height * pitch_; start += pitch_)
      for (int64_t i = start; i < start + length; ++i, filter += kLanes) {
#pragma GCC unroll 24
        for (int k = 0; k < kBlockPixels * Vectors; ++k)
          sums[k] += block.inputs[k / Vectors][i] * load(filter + k % Vectors * second);
      }
    const int kind = layer_.activation.kind;
    if (layer_.residual || layer_.lanes < kLanes || kind > Activation::kLeakyRelu) {
      Vec copy[kBlockPixels * Vectors];  // so that `sums` need not be in memory otherwise
#pragma GCC unroll 24
      for (int k = 0; k < kBlockPixels * Vectors; ++k) copy[k] = sums[k];
      return finish_any<Vectors>(block, vector, copy);
    }
    if (kind == Activation::kRelu) Activation{Activation::kRelu}.apply(sums);
    if (kind == Activation::kLeakyRelu) Activation{Activation::kLeakyRelu, layer_.activation.slope}.apply(sums);
    put<Vectors>(block, vector, sums, kLanes, false);
  }

  template <int Vectors>
  LOWLIGHT_NOINLINE void finish_any(const Block& block, int64_t vector, Vec (&sums)[kBlockPixels * Vectors]) const {
    layer_.activation.apply(sums);
    put<Vectors>(block, vector, sums, layer_.lanes, layer_.residual.has_value());
  }

  template <int Vectors>
  LOWLIGHT_INLINE void put(const Block& block, int64_t vector, const Vec* sums, int lanes, bool adds) const {
    const int64_t channels[2] = {layer_.channel(vector), layer_.channel(vector + 1)};
    const Vec factors[2] = {layer_.factor(block.n, vector), layer_.factor(block.n, vector + Vectors - 1)};
#pragma GCC unroll 12
    for (int p = 0; p < kBlockPixels; ++p) {
      float* const to = block.outputs[p];
      __builtin_prefetch(to + channels[0] + kAhead, 1);
#pragma GCC unroll 2
      for (int v = 0; v < Vectors; ++v) {
        const Vec value = sums[p * Vectors + v] * factors[v];
        store_part(to + channels[v], adds ? value + load_part(block.addends[p] + channels[v], lanes) : value, lanes);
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
