// The tone ops: `expose` of kernels/tone/reference.py, and its gradients.
//
// A short run of pixels goes through one stage after another in the L1 cache. In a single loop, the stages' divisions
// and square roots would wait for each other.
#pragma once

#include "../threads.h"
#include "exposure.h"
#include "tone_curve.h"

namespace lowlight::LOWLIGHT_ISA::exposure {

constexpr int64_t kToneRun = 256, kToneTask = 8 * kToneRun;  // pixels

struct ToneInputs {
  View image, settings, overview;
  MaybeView light, local;
  bool follows_light;

  int64_t steps() const { return (settings.c - 3) / image.c - 2; }
  int64_t curve_size() const { return (kSteps + steps()) * image.c; }
  int64_t tasks_per_image() const { return divide_up(image.h * image.w, kToneTask); }
};

// One image's curve. With a tape, the gradients of `curve` can be passed back to `settings` and `local`.
struct ImageCurve {
  Scalars settings, local, curve;

  ImageCurve(const ToneInputs& inputs, int64_t n, Tape* tape) : settings(read(inputs.settings, n, tape)) {
    if (inputs.local) local = read(*inputs.local, n, tape);
    const int64_t pixels = inputs.overview.h * inputs.overview.w;
    const Planes overview(inputs.overview, pixels);
    const OverviewStatistics statistics{overview.read(n, 0, pixels), inputs.overview.c, pixels};
    curve = tone_curve(settings, local, statistics, inputs.image.c, inputs.follows_light);
  }

  static Scalars read(const View& table, int64_t n, Tape* tape) {
    Scalars values(table.c);
    for (int64_t c = 0; c < table.c; ++c) {
      read_run(element(table, n, c), table.dtype, 1, 1, &values[c].value);
      values[c] = Scalar::input(values[c].value, tape);
    }
    return values;
  }

  static void write_gradients(const Scalars& values, const MaybeView& table, int64_t n) {
    for (int64_t c = 0; table && c < table->c; ++c)
      write_run(&values[c].gradient(), 1, element(*table, n, c), table->dtype, 1);
  }
};

// A run of pixels, and the values that its stages pass on.
class ToneRun {
 public:
  // `keeps` gives each of the curve's steps its own row, as the backward pass needs.
  ToneRun(const ToneInputs& inputs, bool keeps)
      : channels_(inputs.image.c),
        steps_(inputs.steps()),
        step_stride_(keeps ? kPitch : 0),
        channel_stride_(3 * kPitch + steps_ * step_stride_),
        bend_(inputs.follows_light ? 0.55f : 0),
        image_(inputs.image, kToneRun),
        memory_(4 * kPitch + channels_ * channel_stride_) {
    if (inputs.light) light_.emplace(*inputs.light, kToneRun);
  }

  // Everything up to the saturation.
  void expose(const float* curve, int64_t n, int64_t begin, int64_t count) {
    curve_ = curve, count_ = count, pixels_ = image_.read(n, begin, count);
    if (light_) lights_ = light_->read(n, begin, count)[0];
    vary_gain();
    std::fill_n(grey(), kToneRun, 0.0f);
    for (int64_t c = 0; c < channels_; ++c) lift(c), shoulder(c), take_steps(c);
  }

  void saturate(Rows out) const {
    for (int64_t c = 0; c < channels_; ++c) {
      const float saturation = setting(kSaturation, c), *ys = curved(c, steps_), *greys = grey();
      float* const results = out[c];
      for (int64_t i = 0, count = count_; i < count; i += kLanes) {
        const Vec y = load(ys + i);
        store_within(results, i, count, y + saturation * (y - load(greys + i)) * (1.0f - y));
      }
    }
  }

  // Adds the curve's gradient to `sums`. The other two gradients are written unless their data is null.
  void backward(Rows grad, float* sums, Rows grad_image, float* grad_light) {
    saturation_backward(grad, sums);
    float* const of_log_gain = grey();  // which is no longer needed
    std::fill_n(of_log_gain, kToneRun, 0.0f);
    for (int64_t c = 0; c < channels_; ++c) {
      steps_backward(c, sums);
      shoulder_backward(c, sums, of_log_gain);
      lift_backward(c, sums, grad_image.data ? grad_image[c] : nullptr);
    }
    if (light_) shade_backward(of_log_gain, sums, grad_light);
  }

 private:
  static constexpr int64_t kPitch = kToneRun + 16;

  float setting(int64_t row, int64_t c = 0) const { return curve_[row * channels_ + c]; }
  float* shade() const { return memory_; }  // after its tanh
  float* variation() const { return memory_ + kPitch; }
  float* grey() const { return memory_ + 2 * kPitch; }
  float* spare() const { return memory_ + 3 * kPitch; }
  float* lifted(int64_t c) const { return memory_ + 4 * kPitch + c * channel_stride_; }
  float* root(int64_t c) const { return lifted(c) + kPitch; }  // of the shoulder's discriminant
  float* curved(int64_t c, int64_t steps) const { return root(c) + kPitch + steps * step_stride_; }
  float* carried(int64_t c) const { return curved(c, steps_); }  // the gradient, on its way back

  // Calls `body` with tiles that cover the run. Past its end they hold what becomes of pixels of zero.
  template <int Size, class Body>
  LOWLIGHT_INLINE void for_whole_tiles(Body body) const {
    static_assert(kToneRun % (Size * kLanes) == 0);
    for (int64_t i = 0, count = count_; i < count; i += Size * kLanes) body(Tile<Size>{i, kLanes});
  }

  // `row`, or if the run is short a copy that has been filled up with zeros.
  const float* padded(const float* row) const {
    if (count_ == kToneRun) return row;
    std::fill(std::copy_n(row, count_, spare()), spare() + kToneRun, 0.0f);
    return spare();
  }

  void vary_gain() {
    float *const shades = shade(), *const factors = variation();
    if (!light_) return void(std::fill_n(factors, kToneRun, 1.0f));
    const float offset = setting(kOffset), slope = setting(kSlope), latitude = setting(kLatitude), bend = bend_;
    const float* const lights = padded(lights_);
    for_whole_tiles<4>([=](auto tile) LOWLIGHT_LAMBDA {
      Vec t[tile.size];
      for (int u = 0; u < tile.size; ++u) t[u] = offset + slope * tile.get(lights, u);
      for (Vec& x : t) x = exponential(x * (2.0f + 2 * bend * x * x));
      for (Vec& x : t) x = 1.0f - 2.0f / (1.0f + x);  // tanh, which needs no relative precision near zero here
      tile.put(shades, t);
    });
    for_whole_tiles<4>([=](auto tile) LOWLIGHT_LAMBDA {
      Vec factor[tile.size];
      for (int u = 0; u < tile.size; ++u) factor[u] = exponential(latitude * tile.get(shades, u));
      tile.put(factors, factor);
    });
  }

  void lift(int64_t c) {
    const float amount = setting(kLift, c), toe = setting(kToe, c), *const pixels = padded(pixels_[c]);
    for_whole_tiles<4>([=, xs = lifted(c)](auto tile) LOWLIGHT_LAMBDA {
      Vec x[tile.size];
      for (int u = 0; u < tile.size; ++u) {
        const Vec pixel = tile.get(pixels, u), level = at_least(pixel, 1e-6f);
        x[u] = pixel + (amount - amount * pixel) * (level / (level + toe));
      }
      tile.put(xs, x);
    });
  }

  void shoulder(int64_t c) {
    const float gain = setting(kGain, c), soft = 1 - setting(kKnee, c);
    const float *const xs = lifted(c), *const factors = variation();
    float *const roots = step_stride_ ? root(c) : nullptr, *const ys = curved(c, 0);
    for_whole_tiles<4>([=](auto tile) LOWLIGHT_LAMBDA {
      Vec y[tile.size], sum[tile.size], square[tile.size];
      for (int u = 0; u < tile.size; ++u) {
        const Vec x = tile.get(xs, u), gained = gain * tile.get(factors, u) * x, rest = 1.0f - soft * x;
        square[u] = (gained - rest) * (gained - rest) + gained * (4 * soft - 4 * soft * x);
        y[u] = gained + gained, sum[u] = gained + rest;
      }
      for (Vec& x : square) x = square_root(at_least(x, 1e-8f));
      for (int u = 0; u < tile.size; ++u) y[u] = at_least(y[u] / (sum[u] + square[u]), -0.25f);
      if (roots) tile.put(roots, square);
      tile.put(ys, y);
    });
  }

  // The curve's steps. Their result is added to the grey.
  void take_steps(int64_t c) {
    const int64_t steps = steps_, channels = channels_, stride = step_stride_;
    const float share = 1.0f / channels, *const bends = curve_ + kSteps * channels + c;
    for_whole_tiles<8>([=, ys = curved(c, 0), greys = grey()](auto tile) LOWLIGHT_LAMBDA {
      Vec y[tile.size];
      for (int u = 0; u < tile.size; ++u) y[u] = tile.get(ys, u);
      for (int64_t step = 0; step < steps; ++step) {
        for (Vec& x : y) x += bends[step * channels] * (x - x * x);  // `curve_step` in two instructions
        if (stride || step == steps - 1) tile.put(ys + (step + 1) * stride, y);
      }
      for (int u = 0; u < tile.size; ++u) y[u] = tile.get(greys, u) + share * y[u];
      tile.put(greys, y);
    });
  }

  // The lanes past the end of the run get a gradient of zero here, and so add nothing to any sum.
  void saturation_backward(Rows grad, float* sums) {
    float *const of_grey = spare(), *const greys = grey();
    const int64_t count = count_;
    std::fill_n(of_grey, kToneRun, 0.0f);
    for (int64_t c = 0; c < channels_; ++c) {
      const float saturation = setting(kSaturation, c), share = saturation / channels_;
      float* const ys = carried(c);
      Vec sum{};
      for (int64_t i = 0; i < count; i += kLanes) {
        const Vec g = load_within(grad[c], i, count), y = load(ys + i), chroma = y - load(greys + i);
        sum += g * chroma * (1.0f - y);
        store(of_grey + i, load(of_grey + i) - share * g * (1.0f - y));
        store(ys + i, g + g * saturation * (1.0f - y - chroma));
      }
      sums[kSaturation * channels_ + c] += total(sum);
    }
    for (int64_t c = 0; c < channels_; ++c) {
      float* const gs = carried(c);
      for (int64_t i = 0; i < count; i += kLanes) store(gs + i, load(gs + i) + load(of_grey + i));
    }
  }

  void steps_backward(int64_t c, float* sums) {
    float* const gs = carried(c);
    for (int64_t step = steps_ - 1, count = count_; step >= 0; --step) {
      const Vec a = broadcast(setting(kSteps + step, c));
      const float* const ys = curved(c, step);
      Vec sum{};
      for (int64_t i = 0; i < count; i += kLanes) {
        const Vec g = load(gs + i), y = load(ys + i);
        sum += g * curve_slope_in_a(y);
        store(gs + i, g * curve_slope_in_x(y, a));
      }
      sums[(kSteps + step) * channels_ + c] += total(sum);
    }
  }

  // By differentiating the shoulder's quadratic, whose slope in y is minus the root of its discriminant.
  void shoulder_backward(int64_t c, float* sums, float* of_log_gain) {
    const float gain = setting(kGain, c), knee = setting(kKnee, c);
    const float *const xs = lifted(c), *const ys = curved(c, 0), *const roots = root(c), *const factors = variation();
    float* const gs = carried(c);
    Vec log_gain_sum{}, knee_sum{};
    for (int64_t i = 0, count = count_; i < count; i += kLanes) {
      const Vec x = load(xs + i), y = load(ys + i), g = y <= -0.25f ? Vec{} : load(gs + i) / load(roots + i);
      const Vec through_gain = g * gain * load(factors + i) * (1.0f - y);
      log_gain_sum += through_gain * x;
      knee_sum += g * y * (y - x);
      store(of_log_gain + i, load(of_log_gain + i) + through_gain * x);
      store(gs + i, through_gain + g * y * (1 - knee));
    }
    sums[kGain * channels_ + c] += total(log_gain_sum) / gain;
    sums[kKnee * channels_ + c] += total(knee_sum);
  }

  void lift_backward(int64_t c, float* sums, float* grad_image) const {
    const float lift = setting(kLift, c), toe = setting(kToe, c), *const pixels = pixels_[c], *const gs = carried(c);
    Vec sum{};
    for (int64_t i = 0, count = count_; i < count; i += kLanes) {
      const Vec g = load(gs + i), pixel = load_within(pixels, i, count), level = at_least(pixel, 1e-6f);
      const Vec inverse = 1.0f / (level + toe), share = level * inverse;
      sum += g * share * (1.0f - pixel);
      if (!grad_image) continue;
      const Vec share_slope = pixel < 1e-6f ? Vec{} : toe * inverse * inverse;
      store_within(grad_image, i, count, g + g * lift * (share_slope * (1.0f - pixel) - share));
    }
    sums[kLift * channels_ + c] += total(sum);
  }

  void shade_backward(const float* of_log_gain, float* sums, float* grad_light) const {
    const float offset = setting(kOffset), slope = setting(kSlope), latitude = setting(kLatitude);
    Vec latitude_sum{}, offset_sum{}, slope_sum{};
    for (int64_t i = 0, count = count_; i < count; i += kLanes) {
      const Vec g = load(of_log_gain + i), s = load(shade() + i), light = load_within(lights_, i, count);
      const Vec t = offset + slope * light, of_t = g * latitude * (1.0f - s * s) * (1.0f + 3 * bend_ * t * t);
      latitude_sum += g * s, offset_sum += of_t, slope_sum += of_t * light;
      if (grad_light) store_within(grad_light, i, count, of_t * slope);
    }
    sums[kLatitude * channels_] += total(latitude_sum);
    sums[kOffset * channels_] += total(offset_sum);
    sums[kSlope * channels_] += total(slope_sum);
  }

  const int64_t channels_, steps_, step_stride_, channel_stride_;
  const float bend_;
  Planes image_;
  std::optional<Planes> light_;
  Buffer<float> memory_;
  const float *curve_ = nullptr, *lights_ = nullptr;
  Rows pixels_{};
  int64_t count_ = 0;
};

struct ToneWorker {
  ToneRun run;
  std::vector<std::optional<Planes>> maps;

  ToneWorker(const ToneInputs& inputs, bool keeps, const std::vector<MaybeView>& views) : run(inputs, keeps) {
    for (const MaybeView& view : views) view ? maps.emplace_back(Planes(*view, kToneRun)) : maps.emplace_back();
  }
};

// Exposes each run of pixels, then calls body(worker, task, n, begin, count). The worker has `views` as its maps.
template <class Body>
void for_exposed_runs(int threads, const ToneInputs& inputs, const std::vector<ImageCurve>& curves, bool keeps,
                      const std::vector<MaybeView>& views, Body body) {
  std::vector<float> values;
  for (const ImageCurve& image : curves)
    for (const Scalar& scalar : image.curve) values.push_back(scalar.value);
  const int64_t pixels = inputs.image.h * inputs.image.w, per_image = inputs.tasks_per_image();
  const int64_t tasks = inputs.image.n * per_image, size = inputs.curve_size();
  const auto work = [&](Team team, ToneWorker& worker) {
    for (int64_t task = team.begin(tasks); task < team.end(tasks); ++task) {
      const int64_t n = task / per_image, first = task % per_image * kToneTask;
      for (int64_t begin = first; begin < std::min(pixels, first + kToneTask); begin += kToneRun) {
        const int64_t count = std::min(kToneRun, pixels - begin);
        worker.run.expose(&values[n * size], n, begin, count);
        body(worker, task, n, begin, count);
      }
    }
  };
  run_workers<ToneWorker>(useful_threads(threads, 4 * inputs.image.n * inputs.image.c * pixels), work, inputs, keeps,
                          views);
}

inline void tone_forward(int threads, View image, View settings, View overview, MaybeView light, MaybeView local,
                         bool follows_light, View out) {
  const ToneInputs inputs{image, settings, overview, light, local, follows_light};
  std::vector<ImageCurve> curves;
  for (int64_t n = 0; n < image.n; ++n) curves.emplace_back(inputs, n, nullptr);
  const auto finish = [](ToneWorker& worker, int64_t, int64_t n, int64_t begin, int64_t count) {
    worker.run.saturate(worker.maps[0]->target(n, begin));
    worker.maps[0]->commit(n, begin, count);
  };
  for_exposed_runs(threads, inputs, curves, false, {out}, finish);
}

inline void tone_backward(int threads, View grad, View image, View settings, View overview, MaybeView light,
                          MaybeView local, bool follows_light, MaybeView grad_image, MaybeView grad_settings,
                          MaybeView grad_light, MaybeView grad_local) {
  const ToneInputs inputs{image, settings, overview, light, local, follows_light};
  Tape tape;
  std::vector<ImageCurve> curves;
  for (int64_t n = 0; n < image.n; ++n) curves.emplace_back(inputs, n, &tape);

  // Each task has its own sums, so the result does not depend on the number of threads.
  const int64_t size = inputs.curve_size(), per_image = inputs.tasks_per_image();
  std::vector<float> sums(image.n * per_image * size);
  const auto go_back = [&](ToneWorker& worker, int64_t task, int64_t n, int64_t begin, int64_t count) {
    const std::optional<Planes>&of_image = worker.maps[1], &of_light = worker.maps[2];
    worker.run.backward(worker.maps[0]->read(n, begin, count), &sums[task * size],
                        of_image ? of_image->target(n, begin) : Rows{},
                        of_light ? of_light->target(n, begin)[0] : nullptr);
    if (of_image) of_image->commit(n, begin, count);
    if (of_light) of_light->commit(n, begin, count);
  };
  for_exposed_runs(threads, inputs, curves, true, {grad, grad_image, grad_light}, go_back);

  for (int64_t n = 0; n < image.n; ++n)
    for (int64_t i = 0; i < size; ++i) {
      double sum = 0;
      for (int64_t task = n * per_image; task < (n + 1) * per_image; ++task) sum += sums[task * size + i];
      if (const Scalar& value = curves[n].curve[i]; value.tape) value.gradient() += sum;
    }
  backpropagate(tape);
  for (int64_t n = 0; n < image.n; ++n) {
    ImageCurve::write_gradients(curves[n].settings, grad_settings, n);
    ImageCurve::write_gradients(curves[n].local, grad_local, n);
  }
}

}  // namespace lowlight::LOWLIGHT_ISA::exposure
