// kernels/retouch/reference.py, and its gradients.
#pragma once

#include <numeric>

#include "tasks.h"
#include "vectors.h"

namespace lowlight::LOWLIGHT_ISA::exposure {

constexpr int64_t kRetouchRun = 512;  // pixels

// Moves a line of pixels from, or to, the `factor` channels of `count` cells that its pixels take turns among.
template <bool ToLine>
void interleave(float* __restrict line, Rows cells, int64_t first, int64_t factor, int64_t count) {
  const auto move = [](float& pixel, float& cell) LOWLIGHT_LAMBDA { ToLine ? pixel = cell : cell = pixel; };
  if (factor == 2) {  // a constant stride vectorises
    float* __restrict even = cells[first], * __restrict odd = cells[first + 1];
    for (int64_t i = 0; i < count; ++i) move(line[2 * i], even[i]), move(line[2 * i + 1], odd[i]);
    return;
  }
  for (int64_t place = 0; place < factor; ++place)
    for (int64_t i = 0; i < count; ++i) move(line[i * factor + place], cells[first + place][i]);
}

// Gives each pixel of a line `scale` times the sum of its cell's pixels in that line.
inline void sum_cells(float* line, int64_t factor, int64_t count, float scale) {
  if (factor == 2) {
    for (int64_t i = 0; i < 2 * count; i += kLanes) {  // a line has room for a whole last vector
      const Vec pairs = load(line + i);
      store(line + i, scale * (pairs + swap_pairs(pairs)));
    }
    return;
  }
  for (float* cell = line; cell < line + count * factor; cell += factor)
    std::fill_n(cell, factor, scale * std::accumulate(cell, cell + factor, 0.0f));
}

// A run of the correction's cells, which covers `factor` lines of pixels. The worker's maps start with the base, the
// correction and the photo.
struct CellRun {
  Worker& worker;
  int64_t n, begin, count, first_pixel, width, channels, factor;
  int falloff;
  bool gated;

  enum Line { kCorrection, kMean, kGate, kOfMean, kOfGate, kOfBase };  // of scratch; the last is one for each row

  static int64_t most(int64_t factor) { return divide_up(kRetouchRun, factor); }
  static int64_t pitch(int64_t factor) { return most(factor) * factor + kLanes; }
  int64_t pixels() const { return count * factor; }
  int64_t first_of(int64_t row) const { return first_pixel + row * width; }
  int64_t first_channel(int64_t c, int64_t row) const { return (c * factor + row) * factor; }
  float* gate_of(Rows cells, int64_t c) const { return cells[channels * factor * factor + c]; }
  float* line(int64_t kind, int64_t c) const { return &worker.scratch[(kind * channels + c) * pitch(factor)]; }
  Rows read(int map, int64_t row) const { return worker.maps[map].read(n, first_of(row), pixels()); }

  void add(float* __restrict sums, const float* values) const {
    for (int64_t i = 0, stop = pixels(); i < stop; ++i) sums[i] += values[i];
  }

  // Gives each pixel its cell's gate and mean.
  void prepare_gate(Rows cells) const {
    for (int64_t c = 0; c < channels; ++c)
      interleave<true>(line(kGate, c), {gate_of(cells, c), 0, false}, 0, factor, count);
    for (int64_t row = 0; row < factor; ++row) {
      const Rows bases = read(0, row);
      for (int64_t c = 0; c < channels; ++c)
        row ? add(line(kMean, c), bases[c]) : void(std::copy_n(bases[c], pixels(), line(kMean, c)));
    }
    for (int64_t c = 0; c < channels; ++c) sum_cells(line(kMean, c), factor, count, 1.0f / (factor * factor));
  }

  struct Pixels {
    Vec changed, most, dark, share, gate, to_mean;
  };

  // Calls body(i, lanes, pixels) for each vector of one channel's line.
  template <class Body>
  LOWLIGHT_INLINE void for_vectors(int64_t c, int64_t row, Rows bases, Rows cells, Rows photos, Body body) const {
    float *const corrections = line(kCorrection, c), *const means = line(kMean, c), *const gates = line(kGate, c);
    interleave<true>(corrections, cells, first_channel(c, row), factor, count);
    const int power = falloff;
    const bool has_gate = gated;
    const float *const xs = bases[c], *const originals = photos[c];
    for_tiles<4>(0, kLanes, pixels(), [=](auto tile) LOWLIGHT_LAMBDA {
      Vec dark[tile.size], share[tile.size];
      for (int u = 0; u < tile.size; ++u) share[u] = dark[u] = 1.0f - tile.get(originals, u);
      for (int k = 1; k < power; ++k)
        for (int u = 0; u < tile.size; ++u) share[u] *= dark[u];
      for (int u = 0; u < tile.size; ++u) {
        const int64_t i = tile.offset + u * kLanes;
        // Without a gate, its line and the mean's stay zero.
        const Vec x = tile.get(xs, u), gate = load(gates + i), to_mean = load(means + i) - x;
        Vec changed = x + load(corrections + i) * share[u];
        if (has_gate) changed += gate * dark[u] * to_mean;
        body(i, tile.lanes, Pixels{changed, 0.5f + 0.5f * x, dark[u], share[u], gate, to_mean});
      }
    });
  }
};

// Calls body(run, the correction's planes).
template <class Body>
void for_cell_runs(int threads, const std::vector<View>& views, int falloff, Body body) {
  const View base = views[0], cells = views[1];
  const int64_t factor = base.h / cells.h, most = CellRun::most(factor), across = divide_up(cells.w, most);
  const int64_t scratch = (CellRun::kOfBase + factor) * base.c * CellRun::pitch(factor);
  const bool gated = cells.c > base.c * factor * factor;
  for_tasks(threads, cells.n * cells.h * across, views, most * factor, scratch, [&](Worker& worker, int64_t task) {
    const int64_t x = task % across * most, y = task / across % cells.h, n = task / across / cells.h;
    const int64_t begin = y * cells.w + x, count = std::min(most, cells.w - x), first_pixel = (y * base.w + x) * factor;
    const CellRun run{worker, n, begin, count, first_pixel, base.w, base.c, factor, falloff, gated};
    const Rows planes = worker.maps[1].read(n, begin, count);
    if (gated) run.prepare_gate(planes);
    body(run, planes);
  });
}

inline void retouch_forward(int threads, View base, View correction, View photo, int falloff, View out) {
  for_cell_runs(threads, {base, correction, photo, out}, falloff, [](const CellRun& run, Rows cells) {
    const Planes& output = run.worker.maps[3];
    for (int64_t row = 0, count = run.pixels(); row < run.factor; ++row) {
      const Rows bases = run.read(0, row), photos = run.read(2, row), results = output.target(run.n, run.first_of(row));
      for (int64_t c = 0; c < run.channels; ++c)
        run.for_vectors(c, row, bases, cells, photos, [=](int64_t i, int lanes, CellRun::Pixels at) LOWLIGHT_LAMBDA {
          store_part(results[c] + i, at.most < at.changed ? at.most : at.changed, lanes);
        });
      output.commit(run.n, run.first_of(row), count);
    }
  });
}

// Passes the gradients of each cell's mean and gate, which have been summed down its columns, to their targets.
inline void gate_backward(const CellRun& run, Rows of_cells) {
  for (int64_t c = 0; c < run.channels; ++c) {
    float *const of_mean = run.line(run.kOfMean, c), *const of_gate = run.line(run.kOfGate, c);
    sum_cells(of_mean, run.factor, run.count, 1.0f / (run.factor * run.factor));
    for (int64_t row = 0; row < run.factor; ++row) run.add(run.line(run.kOfBase + row, c), of_mean);
    sum_cells(of_gate, run.factor, run.count, 1);
    for (int64_t i = 0; i < run.count; ++i) run.gate_of(of_cells, c)[i] = of_gate[i * run.factor];
  }
}

inline void retouch_backward(int threads, View grad, View base, View correction, View photo, int falloff,
                             View grad_base, View grad_correction) {
  const std::vector<View> views{base, correction, photo, grad, grad_base, grad_correction};
  for_cell_runs(threads, views, falloff, [](const CellRun& run, Rows cells) {
    const std::vector<Planes>& maps = run.worker.maps;
    const Rows of_cells = maps[5].target(run.n, run.begin);
    const int64_t count = run.pixels();
    for (int64_t row = 0; row < run.factor; ++row) {
      const Rows bases = run.read(0, row), photos = run.read(2, row), grads = run.read(3, row);
      for (int64_t c = 0; c < run.channels; ++c) {
        float *const of_base = run.line(run.kOfBase + row, c), *const of_correction = run.line(run.kCorrection, c);
        float *const of_mean = run.line(run.kOfMean, c), *const of_gate = run.line(run.kOfGate, c);
        run.for_vectors(c, row, bases, cells, photos, [=](int64_t i, int lanes, CellRun::Pixels at) LOWLIGHT_LAMBDA {
          const Vec g = load_part(grads[c] + i, lanes);
          // A tie shares the gradient, as in torch.minimum.
          const Vec of_changed = at.changed > at.most ? Vec{} : at.changed == at.most ? 0.5f * g : g;
          const Vec smoothed = of_changed * at.dark * at.gate;
          store(of_base + i, 0.5f * (g + of_changed) - smoothed);
          store(of_correction + i, of_changed * at.share);
          store(of_mean + i, (row ? load(of_mean + i) : Vec{}) + smoothed);
          store(of_gate + i, (row ? load(of_gate + i) : Vec{}) + of_changed * at.dark * at.to_mean);
        });
        interleave<false>(of_correction, of_cells, run.first_channel(c, row), run.factor, run.count);
      }
    }
    if (run.gated) gate_backward(run, of_cells);
    maps[5].commit(run.n, run.begin, run.count);
    for (int64_t row = 0; row < run.factor; ++row) {
      const Rows of_bases = maps[4].target(run.n, run.first_of(row));
      for (int64_t c = 0; c < run.channels; ++c) std::copy_n(run.line(run.kOfBase + row, c), count, of_bases[c]);
      maps[4].commit(run.n, run.first_of(row), count);
    }
  });
}

}  // namespace lowlight::LOWLIGHT_ISA::exposure
