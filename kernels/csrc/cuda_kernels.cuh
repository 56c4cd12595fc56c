// The CUDA kernels' entry points. They only queue work on `stream`; Python owns every buffer.
#pragma once

#include <cstdint>

#include "view.h"

namespace lowlight::cuda {

using Address = uintptr_t;

constexpr int kThreads = 192;         // in a block: a multiple of 3, 16, 24 and 32 channels
constexpr int kMaxAcross = 32;        // channels in a block
constexpr int kTeamThreads = 512;     // in a block of the loop's forward kernel, which takes a whole multiprocessor
constexpr int kMaxTeam = 144;         // blocks that share a plane in that kernel
constexpr int kTeamStaticBytes = 7168;  // at least its static shared memory
constexpr int kHistory = 10;          // steps that its backward keeps in registers
constexpr int kBatch = 5;             // steps whose sums one backward pass gathers
constexpr int kBatchSums = 2 * kBatch * kBatch;

// Elements that a thread of the forward kernel can keep on chip: the state in registers, and alpha and beta, 16 bytes
// at a time, in shared memory.
constexpr int most_resident(int element_size) { return element_size == 2 ? 88 : 52; }

struct Cut {
  int images, channels;
  int64_t pixels;
  bool channels_inner;
  int across, lanes;  // a block's threads: channels x pixels
  int groups;         // of `across` channels in an image
  int span, splits;   // pixels for each block, and blocks in a plane; none is empty
};

// Dense (N, steps, C) float32 statistics and (N,) int32 depths.
struct Trace {
  float *mean, *var;
  int* depth;
  int steps;
  float eps;
};

struct Stop {
  const float *weight, *bias;  // null for a fixed depth
  float threshold;
  int patience;
};

// `staged`: params and grad_params are dense channels_last, and a span of them fits in shared memory.
void curve_forward(Address stream, Cut cut, bool staged, View image, View params, View out);
void curve_backward(Address stream, Cut cut, bool staged, View grad, View image, View params, View grad_image,
                    View grad_params);

// `resident` is the elements for each thread, or 0 to read the maps again at every step, in which case `out` is left
// to `norm_affine_replay`. `mail` is (teams, 2, across, splits) zeroed 64-bit words. A stop needs `cut.groups == 1`.
void norm_affine_forward(Address stream, Cut cut, int teams, int resident, Address mail, Trace trace, Stop stop, View x,
                         View alpha, View beta, View out);
// Applies a stop to the statistics of a full-depth run.
void norm_affine_stop(Address stream, int images, int channels, Trace trace, Stop stop);
void norm_affine_replay(Address stream, Cut cut, bool only_stopped, Trace trace, View x, View alpha, View beta,
                        View out);
// At most kHistory steps. `partials` is (N, C, splits of `gather`, kBatchSums) and `sums` (N, steps, C, 2), in float32.
void norm_affine_backward(Address stream, Cut gather, Cut apply, Address partials, Address sums, Trace trace, View grad,
                          View x, View alpha, View beta, View grad_x, View grad_alpha, View grad_beta);

}  // namespace lowlight::cuda
