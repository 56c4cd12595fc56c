// From an image's settings and overview to its tone curve, as in kernels/tone/reference.py, which explains the numbers.
#pragma once

#include <tuple>

#include "../planes.h"
#include "autodiff.h"
#include "vectors.h"

namespace lowlight::LOWLIGHT_ISA::exposure {

// The rows of a tone curve, each with a value for every channel. The shade is made from offset + slope * light.
enum ToneRow { kLift, kToe, kGain, kLatitude, kOffset, kSlope, kKnee, kSaturation, kSteps };

// The statistics of one image's overview, in which negative values count as black.
struct OverviewStatistics {
  Rows planes;
  int64_t channels, pixels;

  LOWLIGHT_INLINE Vec at(int64_t c, int64_t i) const { return relu(load_within(planes[c], i, pixels)); }
  LOWLIGHT_INLINE Vec luma(int64_t i) const { return 0.299f * at(0, i) + 0.587f * at(1, i) + 0.114f * at(2, i); }

  template <class Values>
  float mean(Values values) const {
    float sum = 0;
    for (int64_t c = 0; c < channels; ++c) sum += mean_of(pixels, [&](int64_t i) { return values(at(c, i), i); });
    return sum / channels;
  }

  float level() const {
    return mean([](Vec x, int64_t) { return x; });
  }

  float overshoot(Scalar log_gain) const {
    return mean([gain = std::exp(log_gain.value)](Vec x, int64_t) { return relu(gain * x - 1.0f); });
  }

  float chroma() const {
    return mean([&](Vec x, int64_t i) {
      const Vec difference = x - (at(0, i) + at(1, i) + at(2, i)) * (1.0f / 3);
      return difference < 0.0f ? -difference : difference;
    });
  }

  // How surely the photo has both shadows and lit areas, and the shadows' mean level.
  std::pair<float, float> unevenness() const {
    const auto shadows = [&](int64_t i) { return ramp(luma(i), 0.22f, 0.16f); };
    const float shadow_share = mean_of(pixels, shadows);
    const float lit_share = mean_of(pixels, [&](int64_t i) { return ramp(luma(i), 0.58f, 0.68f); });
    const float shadow_sum = mean_of(pixels, [&](int64_t i) { return shadows(i) * luma(i); });
    return {ramp(shadow_share, 0.14f, 0.2f) * ramp(lit_share, 0.015f, 0.045f),
            shadow_sum / (shadow_share + 1e-3f) + kFloor};
  }
};

using Scalars = std::vector<Scalar>;

inline Scalar firmness(Scalar overshoot) {
  const Scalar excess = overshoot / 0.04f;
  return 1 / (1 + excess * excess);
}

inline void towards_grey(Scalar* values, int64_t count, float colourful) {
  for (Scalar* triple = values; triple < values + count; triple += 3) {
    const Scalar grey = (triple[0] + triple[1] + triple[2]) / 3;
    for (int c = 0; c < 3; ++c) triple[c] = grey + colourful * (triple[c] - grey);
  }
}

// `local` is empty if there is no illumination. The result is (rows, channels).
inline Scalars tone_curve(Scalars settings, const Scalars& local, const OverviewStatistics& overview, int64_t channels,
                          bool follows_light) {
  Scalar *const colour = &settings[2], *const black = colour + channels, *const steps = black + channels + 1;
  const int64_t step_values = settings.size() - 3 - 2 * channels;
  const float level = overview.level();
  Scalar log_gain = softplus(settings[0] + std::log(kMidGrey / (level + kFloor)), 12);
  if (follows_light && log_gain.value > 5.5f) log_gain = 5.5f;

  Scalar lit_log_gain = log_gain, offset = 0, slope = 1;
  float uneven = 0;
  if (!local.empty()) {
    float shadow_level;
    std::tie(uneven, shadow_level) = overview.unevenness();
    log_gain = (1 - uneven) * log_gain + uneven * (std::log(0.37f / shadow_level) + 0.12f * tanh(local[0]));
    lit_log_gain = log_gain * (1 - uneven) * firmness(overview.overshoot(log_gain) * exp(1.5f * tanh(local[1])));
    const Scalar span = log_gain / 0.87f + 0.2f, ceiling = std::log(0.56f) + 0.05f * (tanh(local[2]) - span);
    offset = 2 * ceiling / span - 1, slope = -2 / span;
  }
  if (follows_light) {
    const float colourful = ramp(overview.chroma() / (level + kFloor), 0.003f, 0.02f);
    towards_grey(colour, 2 * channels, colourful);
    towards_grey(steps, step_values, colourful);
  }

  const Scalar fade = tanh(lit_log_gain), firm = firmness(overview.overshoot(lit_log_gain));
  const Scalar spared = (log_gain - lit_log_gain) / 2, latitude = follows_light ? spared : 0.5f * log_gain;
  const Scalar saturation = fade * (1.25f * sigmoid(black[channels] - std::log(4.0f)) - 0.25f);
  Scalar knee = 0.95f * firm * sigmoid(settings[1] + 2);
  if (knee.value < 0.95f * uneven) knee = 0.95f * uneven;

  Scalars curve(kSteps * channels + step_values);
  for (int64_t c = 0; c < channels; ++c) {
    const Scalar gain = exp(lit_log_gain + spared + 0.5f * fade * tanh(colour[c]));
    const Scalar lift = 0.4f * (1 - uneven) * tanh(log_gain) * tanh(black[c]) / (follows_light ? exp(log_gain) : gain);
    const float toe = follows_light ? std::clamp(1e4f * lift.value, 1e-4f, 0.01f) : 0;
    const Scalar rows[kSteps] = {lift, toe, gain, latitude, offset, slope, knee, saturation};
    for (int row = 0; row < kSteps; ++row) curve[row * channels + c] = rows[row];
  }
  for (int64_t i = 0; i < step_values; ++i) curve[kSteps * channels + i] = firm * fade * tanh(steps[i]);
  return curve;
}

}  // namespace lowlight::LOWLIGHT_ISA::exposure
