// Mean, variance and maximum of each plane, in one pass.
#pragma once

#include "kernels.h"
#include "sweep.h"

namespace lowlight::LOWLIGHT_ISA {

struct Peak {
  float value = -INFINITY;
  int64_t ties = 0;

  void merge(const Peak& other) {
    if (other.value == value)
      ties += other.ties;
    else if (other.value > value || std::isnan(other.value))
      *this = other;
  }
};

class StatisticsWorker : public Sweep {
 public:
  StatisticsWorker(const Units& units, Exchange<Moments<double>>* moment_exchange, Exchange<Peak>* peak_exchange)
      : Sweep(units),
        moments(units.group),
        peaks(units.group),
        moment_exchange_(moment_exchange),
        peak_exchange_(peak_exchange),
        lanes_(units),
        lane_peaks_(units.period / kLanes) {}

  void measure(const View& view) {
    const Sequence input = sequence(view);
    const int64_t period = units.period;
    std::fill_n(&lane_peaks_[0], period / kLanes, LanePeaks{broadcast(-INFINITY), Ints{}, Ints{}});
    pass([&](int64_t begin, int64_t count, int64_t next) LOWLIGHT_LAMBDA {
      const float* x = input.read(begin, count, buffer(0));
      Prefetch ahead = input.prefetch(next);
      for (int64_t phase = 0; phase < period; phase += kLanes) {
        LaneMoments::Run run;
        LanePeaks top = lane_peaks_[phase / kLanes];
        for_tiles(phase, period, count, [&](auto tile) LOWLIGHT_LAMBDA {
          Vec values[tile.size];
          for (int u = 0; u < tile.size; ++u) values[u] = tile.get(x, u);
          ahead.advance<tile.size>();
          run.add(tile, values);
          top.add(tile, values);
        });
        lanes_.add(phase, run);
        lane_peaks_[phase / kLanes] = top;
      }
    });
    lanes_.collect(moments);
    for (int64_t i = 0; i < units.group; ++i) {
      peaks[i] = {};
      for (int64_t lane = i; lane < period; lane += units.group)
        peaks[i].merge(lane_peaks_[lane / kLanes][lane % kLanes]);
    }
    moment_exchange_->merge(team, moment_turn_, moments);
    peak_exchange_->merge(team, peak_turn_, peaks);
  }

  Buffer<Moments<double>> moments;
  Buffer<Peak> peaks;

 private:
  struct LanePeaks {
    Vec value;
    Ints ties, saw_nan;

    template <class AnyTile>
    LOWLIGHT_INLINE void add(AnyTile tile, const Vec* values) {
      const Ints inside = lane_numbers() < tile.lanes;
      Vec highest = values[0];
      for (int u = 1; u < tile.size; ++u) highest = values[u] > highest ? values[u] : highest;
      const Ints higher = inside & (highest > value);
      value = higher ? highest : value;
      Ints found{};
      for (int u = 0; u < tile.size; ++u)
        found = values[u] == value ? found + 1 : found, saw_nan |= values[u] != values[u];
      ties = (ties & ~higher) + (found & inside);
    }

    Peak operator[](int lane) const { return {saw_nan[lane] ? NAN : value[lane], ties[lane]}; }
  };

  Exchange<Moments<double>>* moment_exchange_;
  Exchange<Peak>* peak_exchange_;
  int moment_turn_ = 0, peak_turn_ = 0;
  LaneMoments lanes_;
  Buffer<LanePeaks> lane_peaks_;
};

inline void plane_statistics_forward(int threads, View x, Address mean, Address var, Address maximum, Address ties) {
  const Units units(x);
  threads = useful_threads(threads, units.count * units.length);
  Exchange<Moments<double>> moment_exchange(units, threads);
  Exchange<Peak> peak_exchange(units, threads);
  const auto run = [&](StatisticsWorker& worker) {
    worker.measure(x);
    if (worker.team.rank != 0) return;
    for (int64_t i = 0, plane = worker.n * x.c + worker.c; i < units.group; ++i, ++plane) {
      floats(mean)[plane] = worker.moments[i].mean;
      floats(var)[plane] = worker.moments[i].squares / units.pixels;
      floats(maximum)[plane] = worker.peaks[i].value;
      floats(ties)[plane] = worker.peaks[i].ties;
    }
  };
  for_units<StatisticsWorker>(threads, units, run, &moment_exchange, &peak_exchange);
}

struct StatisticsGradientWorker : Sweep {
  explicit StatisticsGradientWorker(const Units& units)
      : Sweep(units),
        mean(units.period),
        maximum(units.period),
        of_mean(units.period),
        of_var(units.period),
        of_max(units.period) {}
  Buffer<float> mean, maximum, of_mean, of_var, of_max;
};

inline void plane_statistics_backward(int threads, Address grad_mean, Address grad_var, Address grad_max, View x,
                                      Address mean, Address maximum, Address ties, View grad_x) {
  const Units units(grad_x);
  const auto run = [&](StatisticsGradientWorker& worker) {
    const int64_t plane = worker.n * x.c + worker.c, period = units.period;
    worker.spread(worker.mean, [&](int64_t i) { return floats(mean)[plane + i]; });
    worker.spread(worker.maximum, [&](int64_t i) { return floats(maximum)[plane + i]; });
    worker.spread(worker.of_mean, [&](int64_t i) { return floats(grad_mean)[plane + i] / units.pixels; });
    worker.spread(worker.of_var, [&](int64_t i) { return 2 * floats(grad_var)[plane + i] / units.pixels; });
    worker.spread(worker.of_max, [&](int64_t i) { return floats(grad_max)[plane + i] / floats(ties)[plane + i]; });
    const Sequence input = worker.sequence(x), output = worker.sequence(grad_x);
    worker.pass([&](int64_t begin, int64_t count, int64_t next) LOWLIGHT_LAMBDA {
      const float* values = input.read(begin, count, worker.buffer(0));
      float* out = output.target(begin, worker.buffer(1));
      const bool streamed = output.streams(begin);
      Prefetch ahead = input.prefetch(next);
      for (int64_t phase = 0; phase < period; phase += kLanes) {
        const Vec centre = load(worker.mean + phase), top = load(worker.maximum + phase);
        const Vec of_mean = load(worker.of_mean + phase), of_var = load(worker.of_var + phase),
                  of_max = load(worker.of_max + phase);
        for_tiles(phase, period, count, [&](auto tile) LOWLIGHT_LAMBDA {
          Vec gradient[tile.size];
          for (int u = 0; u < tile.size; ++u) {
            const Vec value = tile.get(values, u);
            gradient[u] = of_mean + of_var * (value - centre) + (value == top ? of_max : Vec{});
          }
          ahead.advance<tile.size>();
          tile.put(out, gradient, streamed);
        });
      }
      output.commit(begin, count, out);
    });
  };
  for_units<StatisticsGradientWorker>(useful_threads(threads, 2 * units.count * units.length), units, run);
}

}  // namespace lowlight::LOWLIGHT_ISA
