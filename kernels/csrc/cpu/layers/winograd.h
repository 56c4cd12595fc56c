// A 3x3 convolution by Winograd's F(4x4, 3x3), which takes 36 multiplications for a tile in place of 144.
#pragma once

#include <cmath>

#include "dense_layer.h"
#include "winograd_transforms.h"

namespace lowlight::LOWLIGHT_ISA::layers::winograd {

// Tiles are taken in groups of kBlockPixels. A group's transforms lie as (vector of channels, point, tile, lane).
// Each point's products replace the inputs of the point before it, which are still in the first cache.
constexpr int kPointFloats = kBlockPixels * kLanes, kVectorFloats = (kPoints + 1) * kPointFloats;
constexpr int kMostGroups = 48 / kBlockPixels, kAnyKind = -1;

class Convolution {
 public:
  // The input is the concatenation of `parts`, which have their channels innermost. To a lone part may be added
  // `coarse`, which is half its size, enlarged by repeating its pixels.
  Convolution(int threads, const Views& parts, std::optional<View> coarse, const DenseLayer& layer)
      : parts_(parts),
        coarse_(coarse),
        layer_(layer),
        down_(divide_up(layer.out.h, kOutputs)),
        across_(divide_up(layer.out.w, kOutputs)),
        // The larger the filters, the more tiles must share each trip of theirs through the cache.
        groups_(layer.inputs * layer.out.c > 128 * 128 ? kMostGroups : kMostGroups / 2),
        filter_floats_(layer.inputs * kLanes),
        point_floats_(staggered(layer.vectors * filter_floats_)),
        filters_(kPoints * point_floats_) {
    for (const View& part : parts)
      for (int64_t vector = 0; vector * kLanes < part.c; ++vector) {
        const int64_t channel = first_channel(vector, part.c);
        inputs_.push_back({&part, channel, int(vector * kLanes - channel), int(std::min<int64_t>(kLanes, part.c))});
      }
    for_tasks(useful_threads(threads, kPoints * point_floats_ / 4), layer.vectors, 0,
              [&](float*, int64_t vector) { transform_filters(vector); });
  }

  int64_t tiles() const { return layer_.out.n * down_ * across_; }
  int64_t scratch() const { return groups_ * group_floats(); }

  void run(int64_t begin, int64_t end, float* scratch) const {
    Corner corners[kMostGroups * kBlockPixels], next = corner_of(begin);
    const int64_t floats = group_floats();
    const auto place = [&](int tile) { return scratch + tile / kBlockPixels * floats + tile % kBlockPixels * kLanes; };
    for (; begin < end; begin += groups_ * kBlockPixels) {
      const int count = std::min(groups_ * kBlockPixels, end - begin), groups = divide_up(count, kBlockPixels);
      for (int tile = 0; tile < groups * kBlockPixels; ++tile) {
        corners[tile] = tile < count ? advance(next) : corners[0];  // a short group is filled up with any tile
        transform_tile(corners[tile], place(tile) + kPointFloats);
      }
      Corner ahead = next;
      for (int point = 0; point < kPoints; ++point) {
        if (point < count) prefetch(advance(ahead));
        for_vector_pairs(0, layer_.vectors, [&](auto vectors, int64_t vector) LOWLIGHT_LAMBDA {
          multiply<vectors>(filters_ + point * point_floats_ + vector * filter_floats_, scratch + point * kPointFloats,
                            vector, groups, floats);
        });
      }
      for (int tile = 0; tile < count; ++tile) finish_tile(corners[tile], place(tile));
    }
  }

 private:
  struct Corner {  // of a tile's outputs
    int64_t n, y, x;
  };

  struct Pixels {  // one vector of each pixel in a tile
    float* corner;
    int64_t row_stride, pixel_stride;

    Pixels(const View& map, const Corner& at, int64_t channel)
        : corner(run_at(map, at.n, channel, at.y, at.x).data), row_stride(map.stride_h), pixel_stride(map.stride_w) {}
    Pixels(Vec* square, int side)
        : corner(reinterpret_cast<float*>(square)), row_stride(side * kLanes), pixel_stride(kLanes) {}

    LOWLIGHT_INLINE float* at(int row, int column) const { return corner + row * row_stride + column * pixel_stride; }
  };

  struct InputVector {
    const View* part;
    int64_t channel;
    int first_lane, end_lane;  // those that no earlier vector has
  };

  int64_t group_floats() const { return std::max<int64_t>(inputs_.size(), layer_.vectors) * kVectorFloats; }

  Corner corner_of(int64_t tile) const {
    return {tile / across_ / down_, tile / across_ % down_ * kOutputs, tile % across_ * kOutputs};
  }

  Corner advance(Corner& corner) const {
    const Corner before = corner;
    if ((corner.x += kOutputs) >= layer_.out.w) corner.x = 0, corner.y += kOutputs;
    if (corner.y >= layer_.out.h) corner.y = 0, ++corner.n;
    return before;
  }

  void transform_filters(int64_t vector) const {
    for (int64_t c = 0; c < layer_.inputs; ++c) {
      const float* taps = layer_.filter(vector) + c * kLanes;
      float* to = filters_ + vector * filter_floats_ + c * kLanes;
      transform_square<3, kInputs, transform_filter>(
          [&](int row, int column) LOWLIGHT_LAMBDA { return load(taps + (row * 3 + column) * filter_floats_); },
          [&](int row, Vec(&values)[kInputs]) LOWLIGHT_LAMBDA {
            for (int column = 0; column < kInputs; ++column)
              store(to + (row * kInputs + column) * point_floats_, values[column]);
          });
    }
  }

  // Asks for the memory of a later tile, so that it arrives during the multiplications.
  LOWLIGHT_INLINE void prefetch(const Corner& at) const {
    const auto fetch = [&](const View& map, int down) LOWLIGHT_LAMBDA {
      const Pixels pixels(map, {at.n, at.y + down, at.x}, 0);
      for (int64_t c = 0; c < map.c; c += 16)
#pragma GCC unroll 16
        for (int k = 0; k < kOutputs * kOutputs; ++k)
          __builtin_prefetch(pixels.at(k / kOutputs, k % kOutputs) + c, 0, 2);
    };
    for (const View& part : parts_) fetch(part, 1);  // its upper rows came with the tile above
    if (layer_.residual) fetch(*layer_.residual, 0);
    fetch(layer_.out, 0);
  }

  // A copy of a tile's input, with zeros past the map's edges and past its last channel.
  LOWLIGHT_NOINLINE void pad_tile(const Corner& at, const InputVector& input, Vec* padded) const {
    const View& map = *input.part;
    std::fill_n(padded, kPoints, Vec{});
    const int64_t left = std::max<int64_t>(at.x - 1, 0), right = std::min(at.x + kOutputs + 1, map.w);
    for (int64_t y = std::max<int64_t>(at.y - 1, 0); y < std::min(at.y + kOutputs + 1, map.h); ++y) {
      const Run from = run_at(map, at.n, input.channel, y, left);
      Vec* to = padded + (y - at.y + 1) * kInputs + left - at.x + 1;
      for (int64_t i = 0; i < right - left; ++i) to[i] = load_part(from.data + i * from.pixel, input.end_lane);
      for (int64_t x = left; coarse_ && x < right; ++x)
        to[x - left] += load_part(run_at(*coarse_, at.n, input.channel, y / 2, x / 2).data, input.end_lane);
    }
  }

  template <bool AddsCoarse>
  LOWLIGHT_NOINLINE static void transform_vector(const Pixels& pixels, const Pixels& coarse_pixels, float* to) {
    const Pixels from = pixels, coarse = coarse_pixels;
    // Along the rows first, which is the order of memory. A tile starts in the second half of a coarse pixel.
    transform_square<kInputs, kInputs, transform_input>(
        [&](int column, int row) LOWLIGHT_LAMBDA {
          const Vec value = load(from.at(row, column));
          return rounded(AddsCoarse ? value + load(coarse.at((row + 1) / 2, (column + 1) / 2)) : value);
        },
        [&](int column, Vec(&values)[kInputs]) LOWLIGHT_LAMBDA {
#pragma GCC unroll 6
          for (int row = 0; row < kInputs; ++row) store(to + (row * kInputs + column) * kPointFloats, values[row]);
        });
  }

  void transform_tile(const Corner& at, float* to) const {
    const bool inside = at.y > 0 && at.x > 0 && at.y + kOutputs < layer_.out.h && at.x + kOutputs < layer_.out.w;
    for (const InputVector& input : inputs_) {
      const Pixels pixels(*input.part, {at.n, at.y - 1, at.x - 1}, input.channel);
      if (!inside || input.end_lane < kLanes) {
        Vec padded[kPoints];
        pad_tile(at, input, padded);
        transform_vector<false>({padded, kInputs}, pixels, to);
      } else if (coarse_) {
        transform_vector<true>(pixels, {*coarse_, {at.n, at.y / 2 - 1, at.x / 2 - 1}, input.channel}, to);
      } else {
        transform_vector<false>(pixels, pixels, to);
      }
      to += kVectorFloats;
    }
  }

  // At one point, for each group of tiles: the sums over the input's channels.
  template <int Vectors>
  LOWLIGHT_NOINLINE void multiply(const float* filters, float* group, int64_t vector, int groups,
                                  int64_t floats) const {
    const InputVector *const begin = inputs_.data(), *const end = begin + inputs_.size();
    const int64_t second = filter_floats_;
    for (; groups > 0; --groups, group += floats) {
      Vec sums[kBlockPixels * Vectors] = {};
      const float *values = group + kPointFloats, *filter[2] = {filters, filters + second};
      const auto add = [&](int lane) LOWLIGHT_LAMBDA {
#pragma GCC unroll 24
        for (int k = 0; k < kBlockPixels * Vectors; ++k)
          sums[k] += values[k / Vectors * kLanes + lane] * load(filter[k % Vectors]);
        filter[0] += kLanes, filter[1] += kLanes;
      };
      for (const InputVector* input = begin; input < end; ++input, values += kVectorFloats) {
        if (input->end_lane - input->first_lane == kLanes) {
#pragma GCC unroll 8
          for (int lane = 0; lane < kLanes; ++lane) add(lane);
        } else {
#pragma GCC unroll 1
          for (int lane = input->first_lane; lane < input->end_lane; ++lane) add(lane);
        }
      }
#pragma GCC unroll 24
      for (int k = 0; k < kBlockPixels * Vectors; ++k)
        store(group + (vector + k % Vectors) * kVectorFloats + k / Vectors * kLanes, sums[k]);
    }
  }

  // `Kind` is the activation's where that is cheap enough for a branch to matter, and otherwise kAnyKind.
  template <int Kind, bool Adds>
  LOWLIGHT_NOINLINE static void finish_vector(const float* products, const float* bias, Activation activation,
                                              Vec factor, const Pixels& addend, const Pixels& to) {
    if (Kind != kAnyKind) activation.kind = Kind;
    const Pixels from = addend, target = to;
    transform_square<kInputs, kOutputs, transform_output>(
        [&](int row, int column)
            LOWLIGHT_LAMBDA { return rounded(load(products + (row * kInputs + column) * kPointFloats)); },
        [&](int row, Vec(&values)[kOutputs]) LOWLIGHT_LAMBDA {
#pragma GCC unroll 4
          for (Vec& value : values) value += load(bias);
          activation.apply(values);
#pragma GCC unroll 4
          for (Vec& value : values) value *= factor;
#pragma GCC unroll 4
          for (int column = 0; column < kOutputs; ++column)
            store(target.at(row, column), Adds ? values[column] + load(from.at(row, column)) : values[column]);
        });
  }

  template <bool Adds>
  auto finisher() const {
    switch (layer_.activation.kind) {
      case Activation::kNone:
        return finish_vector<Activation::kNone, Adds>;
      case Activation::kRelu:
        return finish_vector<Activation::kRelu, Adds>;
      case Activation::kLeakyRelu:
        return finish_vector<Activation::kLeakyRelu, Adds>;
      default:
        return finish_vector<kAnyKind, Adds>;
    }
  }

  void finish_tile(const Corner& at, const float* products) const {
    // Between them the four corner points read every pixel of the tile.
    const auto point = [&](int index) { return products[index * kPointFloats]; };
    if (!std::isfinite(point(0) + point(kInputs - 1) + point(kPoints - kInputs) + point(kPoints - 1)))
      return convolve_directly(at);

    const View &out = layer_.out, &residual = layer_.residual ? *layer_.residual : out;
    const int rows = std::min<int64_t>(kOutputs, out.h - at.y), columns = std::min<int64_t>(kOutputs, out.w - at.x);
    const bool whole = rows == kOutputs && columns == kOutputs && layer_.lanes == kLanes;
    const auto finish = whole && layer_.residual ? finisher<true>() : finisher<false>();
    for (int64_t vector = 0; vector < layer_.vectors; ++vector, products += kVectorFloats) {
      const Vec factor = load(layer_.factors(at.n, vector));
      if (whole) {
        const int64_t channel = layer_.channel(vector);
        finish(products, layer_.bias(vector), layer_.activation, factor, {residual, at, channel}, {out, at, channel});
        continue;
      }
      Vec tile[kOutputs * kOutputs];
      finish(products, layer_.bias(vector), layer_.activation, factor, {tile, kOutputs}, {tile, kOutputs});
      for (int row = 0; row < rows; ++row)
        for (int column = 0; column < columns; ++column)
          layer_.put(at.n, at.y + row, at.x + column, vector, tile[row * kOutputs + column]);
    }
  }

  // The transforms would spread a NaN or an infinity over the whole tile, past the pixels that it belongs in.
  __attribute__((cold)) void convolve_directly(Corner at) const {
    const View& out = layer_.out;
    for (int64_t y = at.y; y < std::min(at.y + kOutputs, out.h); ++y)
      for (int64_t x = at.x; x < std::min(at.x + kOutputs, out.w); ++x)
        for (int64_t vector = 0; vector < layer_.vectors; ++vector) {
          Vec sum[1] = {load(layer_.bias(vector))};
          for (int tap = 0; tap < 9; ++tap) {
            const int64_t row = y + tap / 3 - 1, column = x + tap % 3 - 1;
            if (row < 0 || row >= out.h || column < 0 || column >= out.w) continue;
            const float* filter = layer_.filter(vector) + tap * filter_floats_;
            for (const View& part : parts_)
              for (int64_t c = 0; c < part.c; ++c, filter += kLanes) {
                const float added = coarse_ ? *run_at(*coarse_, at.n, c, row / 2, column / 2).data : 0.0f;
                sum[0] += (*run_at(part, at.n, c, row, column).data + added) * load(filter);
              }
          }
          layer_.activation.apply(sum);
          layer_.put(at.n, y, x, vector, sum[0] * load(layer_.factors(at.n, vector)));
        }
  }

  const Views& parts_;
  const std::optional<View> coarse_;
  const DenseLayer& layer_;
  const int64_t down_, across_, groups_, filter_floats_, point_floats_;
  const Buffer<float> filters_;  // as (point, vector of outputs, input, lane)
  std::vector<InputVector> inputs_;
};

inline void convolve(int threads, const Views& parts, std::optional<View> coarse, const DenseLayer& layer) {
  const Convolution convolution(threads, parts, coarse, layer);
  const int64_t tiles = convolution.tiles(), groups = divide_up(tiles, kBlockPixels);
  const auto share = [&](Team team, Buffer<float>& scratch) {
    convolution.run(team.begin(groups) * kBlockPixels, std::min(team.end(groups) * kBlockPixels, tiles), scratch);
  };
  threads = useful_threads(threads, tiles * layer.inputs * layer.out.c * 2);
  run_workers<Buffer<float>>(threads, share, convolution.scratch());
}

}  // namespace lowlight::LOWLIGHT_ISA::layers::winograd
