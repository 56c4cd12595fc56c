// kernels/scene_view/reference.py, which explains the numbers.
#pragma once

#include <numeric>

#include "box_filter.h"
#include "tasks.h"
#include "vectors.h"

namespace lowlight::LOWLIGHT_ISA::exposure {

// Lays `count` old cells of these widths along `cells` new ones, and calls body(old, new, share) where two overlap.
template <class Body>
void for_shares(const float* widths, int64_t count, int64_t cells, Body body) {
  double sum = 0, end = 0;
  for (int64_t old = 0; old < count; ++old) sum += widths[old];
  for (int64_t old = 0, cell = 0; old < count; ++old) {
    const double start = end;
    end += cells / sum * widths[old];
    for (;; ++cell) {
      body(old, cell, float(std::min(end, cell + 1.0) - std::max<double>(start, cell)));
      if (cell + 1 == cells || !(end > cell + 1)) break;
    }
  }
}

// One image's view. A cell of the result covers `factor` by `factor` pixels of the overview.
class SceneView {
 public:
  static int64_t scratch(const View& overview, const View& out) {
    return (overview.c + 3) * out.h * out.w + (2 * out.h + 2) * overview.w + overview.h;
  }

  SceneView(const View& overview, const View& out, Rows planes, float* memory)
      : planes_(planes),
        channels_(overview.c),
        height_(out.h),
        width_(out.w),
        cells_(height_ * width_),
        factor_(overview.h / out.h),
        coarse_{memory, cells_, false},
        level_(coarse_[channels_]),
        ignored_(level_ + cells_),
        box_{height_, width_, ignored_ + cells_},
        wide_ignored_(box_.spare + cells_),
        shortened_(wide_ignored_ + cells_ * factor_),
        line_(shortened_ + cells_ * factor_),
        column_widths_(line_ + width_ * factor_),
        row_widths_(column_widths_ + width_ * factor_) {}

  void compute(Rows out) {
    pool();
    find_ignored();
    find_widths();
    const float weight = mean_of(cells_, [&](int64_t i) { return weight_at(i); });
    for (int64_t c = 0; c < channels_; ++c) {
      const auto weighted = [&](int64_t i) { return weight_at(i) * load_within(coarse_[c], i, cells_); };
      resample(planes_[c], mean_of(cells_, weighted) / weight, out[c]);
    }
  }

 private:
  Vec weight_at(int64_t i) const { return 1.0f - 0.999f * load_within(ignored_, i, cells_); }
  float mean(const float* plane) const {
    return mean_of(cells_, [&](int64_t i) { return load_within(plane, i, cells_); });
  }

  void pool() {
    const int64_t factor = factor_, width = width_, length = width * factor;
    const float share = 1.0f / (factor * factor);
    for (int64_t c = 0; c < channels_; ++c) {
      for (int64_t y = 0; y < height_; ++y) {
        const float* const pixels = planes_[c] + y * factor * length;
        float* __restrict line = line_, * __restrict cells = coarse_[c] + y * width;
        std::copy_n(pixels, length, line);
        for (int64_t row = 1; row < factor; ++row)
          for (int64_t x = 0; x < length; ++x) line[x] += pixels[row * length + x];
        if (factor == 2) {  // a constant stride vectorises
          for (int64_t x = 0; x < width; ++x) cells[x] = share * (line[2 * x] + line[2 * x + 1]);
        } else {
          for (int64_t x = 0; x < width; ++x)
            cells[x] = share * std::accumulate(line + x * factor, line + (x + 1) * factor, 0.0f);
        }
      }
      for (int64_t i = 0; i < cells_; i += kLanes) {
        const Vec x = load_within(coarse_[c], i, cells_), most = c ? load_within(level_, i, cells_) : x;
        store_within(level_, i, cells_, (x > most) | (x != x) ? x : most);
      }
    }
  }

  void find_ignored() {
    const int64_t cells = cells_;
    const float black = 0.25f / 255 + 0.012f * relu(mean(level_));
    float* const surround = ignored_, * const caption = ignored_;  // each replaces the one before
    std::copy_n(level_, cells, surround);
    box_.erode(surround, 2);
    box_.dilate(surround, 2);
    for (int64_t i = 0; i < cells; i += kLanes) {
      const Vec detail = load_within(level_, i, cells) - 2.0f * load_within(surround, i, cells);
      store_within(caption, i, cells, ramp(detail, 0.04f, 0.1f));
    }
    const float rare = 1 - ramp(mean(caption), 0.035f, 0.07f);
    for (int64_t i = 0; i < cells; i += kLanes) {
      const Vec dark = 1.0f - ramp(load_within(level_, i, cells), black, 2 * black);
      const Vec bright = rare * load_within(caption, i, cells);
      store_within(ignored_, i, cells, bright > dark ? bright : dark);
    }
    box_.dilate(ignored_, 1);
  }

  // A row or column is as wide as its greatest weight.
  void find_widths() {
    const int64_t factor = factor_, width = width_, length = width * factor;
    float* __restrict columns = column_widths_;
    std::fill_n(columns, length, 0.0f);
    for (int64_t y = 0; y < height_; ++y) {
      const float* const cells = ignored_ + y * width;
      float* __restrict wide = wide_ignored_ + y * length;
      for (int64_t place = 0; place < factor; ++place)
        for (int64_t x = 0; x < width; ++x) wide[x * factor + place] = cells[x];
      for (int64_t x = 0; x < length; ++x) columns[x] = std::max(columns[x], 1 - 0.999f * wide[x]);
      std::fill_n(row_widths_ + y * factor, factor, 1 - 0.999f * *std::min_element(cells, cells + width));
    }
  }

  void resample(const float* plane, float colour, float* out) {
    const int64_t height = height_, width = width_, length = width * factor_;
    std::fill_n(shortened_, height * length, 0.0f);
    for_shares(row_widths_, height * factor_, height, [&](int64_t old, int64_t row, float share) {
      const float *const pixels = plane + old * length, *const ignored = wide_ignored_ + old / factor_ * length;
      float* __restrict sums = shortened_ + row * length;
      for (int64_t x = 0; x < length; ++x) sums[x] += share * (pixels[x] + ignored[x] * (colour - pixels[x]));
    });
    std::fill_n(out, cells_, 0.0f);
    for_shares(column_widths_, length, width, [&](int64_t old, int64_t column, float share) {
      if (share == 0) return;
      for (int64_t y = 0; y < height; ++y) out[y * width + column] += share * shortened_[y * length + old];
    });
  }

  const Rows planes_;
  const int64_t channels_, height_, width_, cells_, factor_;
  const Rows coarse_;
  float *const level_, *const ignored_;
  const BoxFilter box_;
  float *const wide_ignored_, *const shortened_, *const line_, *const column_widths_, *const row_widths_;
};

inline void scene_view(int threads, View overview, View out) {
  const int64_t pixels = overview.h * overview.w, scratch = SceneView::scratch(overview, out);
  for_tasks(threads, out.n, {overview, out}, pixels, scratch, [&](Worker& worker, int64_t n) {
    SceneView view(overview, out, worker.maps[0].read(n, 0, pixels), worker.scratch.data());
    view.compute(worker.maps[1].target(n, 0));
    worker.maps[1].commit(n, 0, out.h * out.w);
  });
}

}  // namespace lowlight::LOWLIGHT_ISA::exposure
