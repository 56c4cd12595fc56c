// Compiled once for each instruction set. A task is a strip of rows, which is copied into planes that fit the cache.
#include "image_losses.h"

#include <cmath>

#include "sequence.h"
#include "threads.h"

namespace lowlight::LOWLIGHT_ISA {
namespace {

constexpr int kPatch = 4, kStripRows = 32;
constexpr int kHeldRows = kStripRows + 2 * kPatch;  // with a row of blocks above and below

float sign(float x) { return float(x > 0) - float(x < 0); }

// A strip of one image with its edge pixels repeated once, and the mean colours of its blocks.
class Strip {
 public:
  explicit Strip(const View& view)
      : view_(view),
        pitch_(view.w + 2),
        across_(divide_up(view.w, kPatch)),
        pixels_(3 * kHeldRows * pitch_),
        means_(kHeldRows / kPatch * across_) {}

  struct Block {
    float channels[3], level;

    float chroma(float eps) const {
      for (float mean : channels) eps += (mean - level) * (mean - level);
      return std::sqrt(eps);
    }
  };

  void read(int64_t n, int64_t top, int64_t bottom, bool with_blocks) {
    first_ = top - kPatch;
    const int64_t end = std::min(bottom + kPatch, view_.h + 1);
    for (int64_t y = std::max<int64_t>(first_, -1); y < end; ++y)
      for (int c = 0; c < 3; ++c) {
        float* to = row(c, y);
        const char* from = element(view_, n, c, std::clamp<int64_t>(y, 0, view_.h - 1));
        read_run(from, view_.dtype, view_.stride_w, view_.w, to);
        to[-1] = to[0], to[view_.w] = to[view_.w - 1];
      }
    for (int64_t y = std::max<int64_t>(first_, 0); with_blocks && y < std::min(end, view_.h); y += kPatch)
      for (int64_t x = 0; x < view_.w; x += kPatch) block(y, x) = measure(y, x);
  }

  float* row(int c, int64_t y) const { return pixels_ + (c * kHeldRows + y - first_) * pitch_ + 1; }
  Block& block(int64_t y, int64_t x) const { return means_[(y - first_) / kPatch * across_ + x / kPatch]; }
  int rows_of_block(int64_t y) const { return std::min<int64_t>(kPatch, view_.h - y); }
  int columns_of_block(int64_t x) const { return std::min<int64_t>(kPatch, view_.w - x); }

  struct Slopes {
    float across, down, magnitude;
  };

  // At the pixel of `row` that `at` points to.
  LOWLIGHT_INLINE Slopes sobel(const float* at, float eps) const {
    const float falling = at[pitch_ + 1] - at[-pitch_ - 1], rising = at[-pitch_ + 1] - at[pitch_ - 1];
    const float across = falling + rising + 2 * (at[1] - at[-1]);
    const float down = falling - rising + 2 * (at[pitch_] - at[-pitch_]);
    return {across, down, std::sqrt(across * across + down * down + eps)};
  }

 private:
  Block measure(int64_t y, int64_t x) const {
    const int rows = rows_of_block(y), columns = columns_of_block(x);
    Block block;
    for (int c = 0; c < 3; ++c) {
      float sums[kPatch] = {};
      for (int i = 0; i < rows; ++i) {
        const float* values = row(c, y + i) + x;
        if (columns == kPatch)  // a constant count vectorises
          for (int j = 0; j < kPatch; ++j) sums[j] += values[j];
        else
          for (int j = 0; j < columns; ++j) sums[j] += values[j];
      }
      block.channels[c] = ((sums[0] + sums[1]) + (sums[2] + sums[3])) / (rows * columns);
    }
    block.level = (block.channels[0] + block.channels[1] + block.channels[2]) / 3;
    return block;
  }

  View view_;
  int64_t pitch_, across_, first_ = 0;
  Buffer<float> pixels_;
  Buffer<Block> means_;
};

class LossWorker {
 public:
  LossWorker(const View& image, const View& target, const LossSettings& settings)
      : height_(image.h), width_(image.w), ours_(image), theirs_(target), lines_(kLines * (image.w + 2)) {
    std::tie(weights_, stability_, sobel_eps_, chroma_eps_) = settings;
  }

  void read(int64_t n, int64_t top) {
    top_ = top, bottom_ = std::min(top + kStripRows, height_);
    for (Strip* strip : {&ours_, &theirs_}) strip->read(n, top_, bottom_, has_blocks());
  }

  void add_sums(double* sums) const {
    for (int c = 0; c < 3; ++c)
      for (int64_t y = top_; y < bottom_; ++y) add_row_sums(c, y, sums);
    for (int64_t y = top_; has_blocks() && y < bottom_; y += kPatch)
      for (int64_t x = 0; x < width_; x += kPatch) {
        const float right = step_error(y, x, y, x + kPatch), below = step_error(y, x, y + kPatch, x);
        sums[kSteps] += right * right + below * below;
        sums[kChromas] += std::abs(ours_.block(y, x).chroma(chroma_eps_) - theirs_.block(y, x).chroma(chroma_eps_));
      }
  }

  void write_gradient(const View& out, int64_t n, const float* sums, float upstream) const {
    const float pixels = float(height_) * width_, of_error = weights_[kL1] / (3 * pixels);
    const float all_channels = sums[kChannelSums] + sums[kChannelSums + 1] + sums[kChannelSums + 2];
    const float energy = sums[kEnergy] + 3 * pixels * stability_, ratio = sums[kDistance] / energy;
    const float of_slopes = upstream / out.n, of_scores = -weights_[kSsim] / out.n;
    for (int c = 0; c < 3; ++c) {
      const float of_cast = weights_[kColour] * 2 * (3 * sums[kChannelSums + c] - all_channels) / pixels / pixels;
      if (weights_[kStructure]) gather_across(c, top_ - 1, ratio), gather_across(c, top_, ratio);
      for (int64_t y = top_; y < bottom_; ++y) {
        float *slopes = line(kSlopes), *of_blocks = line(kOfBlocks), *scores = line(kScores);
        if (y % kPatch == 0) write_block_slopes(c, y, of_blocks);
        const float *ours = ours_.row(c, y), *theirs = theirs_.row(c, y);
#pragma omp simd
        for (int64_t x = 0; x < width_; ++x) slopes[x] = of_cast + of_blocks[x] + of_error * sign(ours[x] - theirs[x]);
        if (weights_[kStructure]) gather_across(c, y + 1, ratio), gather_down(y, 2 * weights_[kStructure] / energy);
        char* target = element(out, n, c, y);
        for (int64_t x = 0; x < width_; ++x) slopes[x] *= of_slopes;
        if (weights_[kSsim]) {
          read_run(target, out.dtype, out.stride_w, width_, scores);
          for (int64_t x = 0; x < width_; ++x) slopes[x] += of_scores * scores[x];
        }
        write_run(slopes, width_, target, out.dtype, out.stride_w);
      }
    }
  }

 private:
  // The last two are rings of three rows.
  enum Line { kSlopes, kOfBlocks, kScores, kOfAcross, kOfDown, kDifferences, kSmoothed = 8, kLines = 11 };

  float* line(int index) const { return lines_ + index * (width_ + 2) + 1; }
  float* ring(int first, int64_t y) const { return line(first + (y + 3) % 3); }
  bool has_blocks() const { return weights_[kSpatial] || weights_[kSaturation]; }

  void add_row_sums(int c, int64_t y, double* sums) const {
    const float *ours = ours_.row(c, y), *theirs = theirs_.row(c, y);
    float errors = 0, levels = 0, distance = 0, energy = 0;
#pragma omp simd reduction(+ : errors, levels)
    for (int64_t x = 0; x < width_; ++x) errors += std::abs(ours[x] - theirs[x]), levels += ours[x];
    if (weights_[kStructure]) {
#pragma omp simd reduction(+ : distance, energy)
      for (int64_t x = 0; x < width_; ++x) {
        const float edge = ours_.sobel(ours + x, sobel_eps_).magnitude;
        const float wanted = theirs_.sobel(theirs + x, sobel_eps_).magnitude;
        distance += (edge - wanted) * (edge - wanted), energy += edge * edge + wanted * wanted;
      }
    }
    sums[kErrors] += errors, sums[kChannelSums + c] += levels, sums[kDistance] += distance, sums[kEnergy] += energy;
  }

  // By how much the step in level between two blocks exceeds the target's. 0 past the edges.
  float step_error(int64_t y, int64_t x, int64_t other_y, int64_t other_x, bool with_sign = false) const {
    if (other_y < 0 || other_y >= height_ || other_x < 0 || other_x >= width_) return 0;
    const float step = ours_.block(y, x).level - ours_.block(other_y, other_x).level;
    const float error = std::abs(step) - std::abs(theirs_.block(y, x).level - theirs_.block(other_y, other_x).level);
    return with_sign ? error * sign(step) : error;
  }

  // The slope that each pixel of a row of blocks has from `spatial` and `saturation`.
  void write_block_slopes(int c, int64_t y, float* slopes) const {
    if (!has_blocks()) return void(std::fill_n(slopes, width_, 0.0f));
    const float blocks = float(divide_up(height_, kPatch)) * divide_up(width_, kPatch);
    for (int64_t x = 0; x < width_; x += kPatch) {
      float slope = 0;
      if (weights_[kSpatial]) {
        for (int away : {-kPatch, kPatch})
          slope += step_error(y, x, y + away, x, true) + step_error(y, x, y, x + away, true);
        slope *= weights_[kSpatial] * 4 / 3;
      }
      if (weights_[kSaturation]) {
        const Strip::Block& block = ours_.block(y, x);
        const float chroma = block.chroma(chroma_eps_), wanted = theirs_.block(y, x).chroma(chroma_eps_);
        slope += weights_[kSaturation] * sign(chroma - wanted) * (block.channels[c] - block.level) / chroma;
      }
      const int columns = ours_.columns_of_block(x);
      std::fill_n(slopes + x, columns, slope / (blocks * ours_.rows_of_block(y) * columns));
    }
  }

  // The Sobel filters run backwards, here along a row and in `gather_down` between rows. An edge pixel also stands for
  // the padding beside it, which is the same as repeating the gradient there: negated, for a difference.
  void gather_across(int c, int64_t y, float ratio) const {
    if (y < 0 || y >= height_) return;
    const float *ours = ours_.row(c, y), *theirs = theirs_.row(c, y);
    float *across = line(kOfAcross), *down = line(kOfDown);
#pragma omp simd
    for (int64_t x = 0; x < width_; ++x) {
      const Strip::Slopes edge = ours_.sobel(ours + x, sobel_eps_);
      const float factor = (edge.magnitude - theirs_.sobel(theirs + x, sobel_eps_).magnitude) / edge.magnitude - ratio;
      across[x] = factor * edge.across, down[x] = factor * edge.down;
    }
    across[-1] = -across[0], across[width_] = -across[width_ - 1], down[-1] = down[0], down[width_] = down[width_ - 1];
    float *differences = ring(kDifferences, y), *smoothed = ring(kSmoothed, y);
#pragma omp simd
    for (int64_t x = 0; x < width_; ++x)
      differences[x] = across[x - 1] - across[x + 1], smoothed[x] = down[x - 1] + 2 * down[x] + down[x + 1];
  }

  void gather_down(int64_t y, float scale) const {
    const int64_t above = std::max<int64_t>(y - 1, 0), below = std::min(y + 1, height_ - 1);
    const float *upper = ring(kDifferences, above), *middle = ring(kDifferences, y), *lower = ring(kDifferences, below);
    const float *smoothed_above = ring(kSmoothed, above), *smoothed_below = ring(kSmoothed, below);
    const float of_above = above == y ? -1 : 1, of_below = below == y ? 1 : -1;
    float* slopes = line(kSlopes);
#pragma omp simd
    for (int64_t x = 0; x < width_; ++x)
      slopes[x] +=
          scale * (upper[x] + 2 * middle[x] + lower[x] + of_above * smoothed_above[x] + of_below * smoothed_below[x]);
  }

  int64_t height_, width_, top_ = 0, bottom_ = 0;
  std::array<float, kLossTerms> weights_;
  float stability_, sobel_eps_, chroma_eps_;
  Strip ours_, theirs_;
  Buffer<float> lines_;
};

// Calls body(worker, image, task) once the worker has read that task's strip.
template <class Body>
void for_strips(int threads, const View& image, const View& target, const LossSettings& settings, Body body) {
  const int64_t strips = divide_up(image.h, kStripRows), tasks = image.n * strips;
  const auto work = [&](Team team, LossWorker& worker) {
    for (int64_t task = team.begin(tasks); task < team.end(tasks); ++task) {
      worker.read(task / strips, task % strips * kStripRows);
      body(worker, task / strips, task);
    }
  };
  run_workers<LossWorker>(useful_threads(threads, 12 * image.n * image.h * image.w), work, image, target, settings);
}

}  // namespace

void image_losses_forward(int threads, View image, View target, LossSettings settings, View scores, View total,
                          View values, View sums) {
  const int64_t strips = divide_up(image.h, kStripRows);
  std::vector<std::array<double, kLossSums>> partials(image.n * strips);
  for_strips(threads, image, target, settings,
             [&](const LossWorker& worker, int64_t, int64_t task) { worker.add_sums(partials[task].data()); });

  const auto& weights = std::get<0>(settings);
  const double pixels = image.h * image.w, blocks = divide_up(image.h, kPatch) * divide_up(image.w, kPatch);
  double losses[kLossTerms] = {}, weighted = 0;
  for (int64_t n = 0; n < image.n; ++n) {
    double own[kLossSums] = {};
    for (int64_t task = n * strips; task < (n + 1) * strips; ++task)
      for (int sum = 0; sum < kLossSums; ++sum) own[sum] += partials[task][sum];
    std::copy_n(own, kLossSums, floats(sums) + n * kLossSums);
    losses[kL1] += own[kErrors] / (3 * pixels);
    losses[kSpatial] += 2 * own[kSteps] / blocks;
    for (int c = 0; c < 3; ++c)
      losses[kColour] += std::pow((own[kChannelSums + c] - own[kChannelSums + (c + 1) % 3]) / pixels, 2);
    losses[kStructure] += own[kDistance] / (own[kEnergy] + 3 * pixels * std::get<1>(settings));
    losses[kSaturation] += own[kChromas] / blocks;
    if (weights[kSsim]) losses[kSsim] += 1 - floats(scores)[n];
  }
  for (int term = 0; term < kLossTerms; ++term) {
    floats(values)[term] = weights[term] ? losses[term] / image.n : 0;
    weighted += weights[term] * floats(values)[term];
  }
  *floats(total) = weighted;
}

void image_losses_backward(int threads, View grad, View image, View target, LossSettings settings, View sums,
                           View grad_image) {
  for_strips(threads, image, target, settings, [&](const LossWorker& worker, int64_t n, int64_t) {
    worker.write_gradient(grad_image, n, floats(sums) + n * kLossSums, *floats(grad));
  });
}

}  // namespace lowlight::LOWLIGHT_ISA
