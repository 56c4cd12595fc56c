// The loop's forward pass in one launch.
//
// A team of blocks loads a group of planes once, keeps it in registers and shared memory through all the steps, and
// stores the result. Between steps its blocks exchange only their partial moments. Teams take the groups in turn.
#include "cuda_common.cuh"

namespace lowlight::cuda {
namespace {

constexpr int kMergers = kTeamThreads / kMaxAcross;  // threads that merge one channel's moments
constexpr int kStreamed = 16;                        // elements that a thread loads at once from maps not kept on chip

using Part = Moments<float>;
using Word = unsigned long long;

extern __shared__ uint4 packets[];

// Hides a value from the optimiser, which would otherwise compute all that follows from it ahead of the loop over
// steps, and hold that in registers that the state needs.
__device__ int afresh(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Sums about the first value: a thread has few values, so little is lost, and repeats of the first add nothing.
struct Gather {
  float pivot, sum = 0, squares = 0;

  __device__ void add(float value) {
    const float distance = value - pivot;
    sum += distance;
    squares += distance * distance;
  }

  __device__ Part finish(float count) const {
    const float shift = __fdividef(sum, fmaxf(count, 1));
    const float centred = squares - sum * shift;
    return {count, pivot + shift, centred < 0 ? 0 : centred};
  }
};

// Merges the parts that `visit` shows to each of kMergers threads. `pivot` is any part's mean, the same in all of them.
template <class Visit>
__device__ Part merge_parts(float count, float pivot, Visit visit) {
  float sum = 0, squares = 0;
  visit([&](const Part& part) { sum += part.count * (part.mean - pivot); });
  const float mean = pivot + __fdividef(sum_lanes<kMergers>(sum), count);
  visit([&](const Part& part) { squares += part.squares + part.count * (part.mean - mean) * (part.mean - mean); });
  return {count, mean, sum_lanes<kMergers>(squares)};
}

// Merges one channel's moments over a team, to the same bits in every block.
//
// Each block posts one word, the mean and the squares, and polls those of the others. The squares' sign bit says which
// round a word is from, so there is no flag to order against the data. Rounds alternate between two boxes: a block can
// be at most one round ahead of another, since it needs the other's word to finish a round.
__device__ Part exchange(const Cut& cut, Word* mail, unsigned round, int column, int split, const Part& own) {
  constexpr int kEach = kMaxTeam / kMergers;
  const int merger = afresh(threadIdx.x % kMergers);
  volatile Word* box = mail + (round % 2 * cut.across + column) * cut.splits;
  const Word stamp = ~round / 2 % 2;
  if (merger == 0)
    box[split] = stamp << 63 | Word{__float_as_uint(own.squares) & 0x7fffffff} << 32 | __float_as_uint(own.mean);

  Word words[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) words[i] = (merger + i * kMergers < cut.splits ? stamp ^ 1 : stamp) << 63;
  for (bool waiting = true; waiting;) {
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      if (words[i] >> 63 != stamp) words[i] = box[merger + i * kMergers];
    waiting = false;
#pragma unroll
    for (int i = 0; i < kEach; ++i) waiting |= words[i] >> 63 != stamp;
  }

  const auto mean_in = [](Word word) { return __uint_as_float(static_cast<unsigned>(word)); };
  const float pivot = sum_lanes<kMergers>(merger == 0 ? mean_in(words[0]) : 0);
  return merge_parts(static_cast<float>(cut.pixels), pivot, [&](auto add) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int other = merger + i * kMergers;
      const float squares = fabsf(__uint_as_float(static_cast<unsigned>(words[i] >> 32)));
      if (other < cut.splits) add(Part{static_cast<float>(Share::span_of(cut, other)), mean_in(words[i]), squares});
    }
  });
}

__device__ int64_t entry_of(const Cut& cut, const Trace& trace, const Share& share, int step) {
  return (int64_t{share.image} * trace.steps + step) * cut.channels + share.channel;
}

// Loads `Count` of a thread's elements from pixel `base` on, and takes them through `steps` steps of the trace.
// Those past the span repeat the first.
template <class T, int Count>
__device__ void advance(const Cut& cut, const Share& share, const Trace& trace, const Strip<T>& x,
                        const Strip<T>& alpha, const Strip<T>& beta, int base, int steps, float (&state)[Count]) {
  const auto pixel = [&](int i) { return base + i * cut.lanes < share.span ? base + i * cut.lanes : base; };
  if (steps == 0) {
#pragma unroll
    for (int i = 0; i < Count; ++i) state[i] = widen(x[pixel(i)]);
    return;
  }
  float gain[Count], offset[Count];
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    state[i] = widen(x[pixel(i)]);
    gain[i] = widen(alpha[pixel(i)]) + 1;
    offset[i] = widen(beta[pixel(i)]);
  }
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const int64_t entry = entry_of(cut, trace, share, step);
    const float mean = trace.mean[entry], inverse_std = inverse_deviation(trace.var[entry], trace.eps);
#pragma unroll
    for (int i = 0; i < Count; ++i) state[i] = affine_relu(normalise(state[i], mean, inverse_std), gain[i], offset[i]);
  }
}

// A thread's elements, kept on chip. Slots past its last element repeat its first.
template <class T>
struct Resident {
  static constexpr int kPacket = 16 / sizeof(T), kSlots = most_resident(sizeof(T));
  struct alignas(16) Packet {
    T values[kPacket];
  };

  float state[kSlots];
  int slots, count;

  __device__ static Packet& packet(int slot, int which) {
    return reinterpret_cast<Packet*>(packets)[(slot / kPacket * 2 + which) * kTeamThreads + threadIdx.x];
  }

  __device__ void load(const Cut& cut, const Share& share, const Strip<T>& x, const Strip<T>& alpha,
                       const Strip<T>& beta) {
    constexpr int kAhead = 3;  // packets in flight; the state's registers are still free
    count = max(share.span - share.lane + cut.lanes - 1, 0) / cut.lanes;
    const int first = min(share.lane, share.span - 1);
    const auto pixel = [&](int slot) { return slot < count ? first + slot * cut.lanes : first; };
#pragma unroll 1
    for (int base = 0; base < slots; base += kAhead * kPacket) {
      Packet alphas[kAhead], betas[kAhead];
#pragma unroll
      for (int i = 0; i < kAhead * kPacket; ++i) {
        alphas[i / kPacket].values[i % kPacket] = alpha[pixel(base + i)];
        betas[i / kPacket].values[i % kPacket] = beta[pixel(base + i)];
      }
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        if (base + i * kPacket >= slots) break;
        packet(base + i * kPacket, 0) = alphas[i];
        packet(base + i * kPacket, 1) = betas[i];
      }
    }
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) state[slot] = widen(x[pixel(slot)]);
  }

  __device__ Part moments() const {
    Gather gather{state[0]};
#pragma unroll
    for (int base = 0; base < kSlots; base += kPacket) {
      if (base >= slots) break;
#pragma unroll
      for (int i = 0; i < kPacket; ++i) gather.add(state[base + i]);
    }
    return gather.finish(count);
  }

  __device__ void step(float mean, float inverse_std) {
#pragma unroll
    for (int base = 0; base < kSlots; base += kPacket) {
      if (base >= slots) break;
      const Packet alpha = packet(base, 0), beta = packet(base, 1);
#pragma unroll
      for (int i = 0; i < kPacket; ++i) {
        const float normalised = normalise(state[base + i], mean, inverse_std);
        state[base + i] = affine_relu(normalised, widen(alpha.values[i]) + 1, widen(beta.values[i]));
      }
    }
  }

  __device__ void store(const Cut& cut, const Share& share, const Strip<T>& out) const {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot)
      if (slot < count) out[share.lane + slot * cut.lanes] = T(state[slot]);
  }
};

template <class T>
__device__ Part streamed_moments(const Cut& cut, const Share& share, const Trace& trace, const Strip<T>& x,
                                 const Strip<T>& alpha, const Strip<T>& beta, int step) {
  Part total{};
  for (int base = share.lane; base < share.span; base += kStreamed * cut.lanes) {
    float state[kStreamed];
    advance(cut, share, trace, x, alpha, beta, base, step, state);
    Gather gather{state[0]};
#pragma unroll
    for (int i = 1; i < kStreamed; ++i) gather.add(state[i]);
    total.merge(gather.finish(min((share.span - base + cut.lanes - 1) / cut.lanes, kStreamed)));
  }
  return total;
}

template <class T, bool OnChip>
__global__ void __launch_bounds__(kTeamThreads, 1)
    loop(Cut cut, int slots, Word* mail, Trace trace, Stop stop, Map x_map, Map alpha_map, Map beta_map, Map out_map) {
  __shared__ Part parts[kTeamThreads];  // (across, lanes)
  __shared__ float means[kMaxAcross], variances[kMaxAcross], inverse_stds[kMaxAcross];
  const int team = blockIdx.x / cut.splits, split = blockIdx.x % cut.splits;
  mail += team * 2 * cut.across * cut.splits;
  unsigned round = 0;
  for (int group = team; group < cut.images * cut.groups; group += gridDim.x / cut.splits) {
    const Share share(cut, group, split);
    const bool owns = threadIdx.x < cut.across * cut.lanes;
    const Strip<T> x(x_map, share), alpha(alpha_map, share), beta(beta_map, share);
    Resident<T> resident;
    resident.slots = slots;
    if constexpr (OnChip) resident.load(cut, share, x, alpha, beta);

    StopRule rule{stop.threshold, stop.patience};
    int step = 0;
    for (; step < trace.steps; ++step) {
      const Part own = OnChip ? resident.moments() : streamed_moments(cut, share, trace, x, alpha, beta, step);
      if (owns) parts[share.column * cut.lanes + share.lane] = own;
      __syncthreads();
      if (const int column = afresh(threadIdx.x / kMergers); column < cut.across) {
        const Part* row = parts + column * cut.lanes;
        Part merged = merge_parts(share.span, row[0].mean, [&](auto add) {
#pragma unroll 4
          for (int lane = threadIdx.x % kMergers; lane < cut.lanes; lane += kMergers) add(row[lane]);
        });
        if (cut.splits > 1) merged = exchange(cut, mail, round, column, split, merged);
        if (threadIdx.x % kMergers == 0) {
          const float var = merged.squares / merged.count;
          means[column] = merged.mean;
          variances[column] = var;
          inverse_stds[column] = inverse_deviation(var, trace.eps);
        }
      }
      ++round;
      __syncthreads();
      if (stop.weight) {
        const int channel = threadIdx.x % 32;
        const float term = channel < cut.channels ? stop.weight[channel] * variances[channel] : 0;
        if (rule.stops_at(sum_lanes(term) + *stop.bias)) break;
      }
      const int column = owns ? share.column : 0;
      // Off chip, every block reads the statistics back, so each writes them: the same bits to the same place.
      if (share.writes && share.lane == 0 && (split == 0 || !OnChip)) {
        trace.mean[entry_of(cut, trace, share, step)] = means[column];
        trace.var[entry_of(cut, trace, share, step)] = variances[column];
      }
      if constexpr (OnChip)
        resident.step(means[column], inverse_stds[column]);
      else
        __syncthreads();
    }
    if (split == 0 && share.first_channel == 0 && threadIdx.x == 0) trace.depth[share.image] = step;
    if (OnChip && share.writes) resident.store(cut, share, Strip<T>(out_map, share));
  }
}

// One warp for each image.
__global__ void apply_stop(int channels, Trace trace, Stop stop) {
  const int64_t first = int64_t{blockIdx.x} * trace.steps * channels;
  StopRule rule{stop.threshold, stop.patience};
  int depth = 0;
  for (; depth < trace.steps; ++depth) {
    const float* var = trace.var + first + int64_t{depth} * channels;
    float terms = 0;
    for (int channel = threadIdx.x; channel < channels; channel += 32) terms += stop.weight[channel] * var[channel];
    if (rule.stops_at(sum_lanes(terms) + *stop.bias)) break;
  }
  for (int64_t i = int64_t{depth} * channels + threadIdx.x; i < int64_t{trace.steps} * channels; i += 32)
    trace.mean[first + i] = trace.var[first + i] = 0;
  if (threadIdx.x == 0) trace.depth[blockIdx.x] = depth;
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    replay(Cut cut, bool only_stopped, Trace trace, Map x_map, Map alpha_map, Map beta_map, Map out_map) {
  const Share share(cut);
  const int depth = trace.depth[share.image];
  if (!share.writes || (only_stopped && depth == trace.steps)) return;
  const Strip<T> x(x_map, share), alpha(alpha_map, share), beta(beta_map, share), out(out_map, share);
  for (int base = share.lane; base < share.span; base += kStreamed * cut.lanes) {
    float state[kStreamed];
    advance(cut, share, trace, x, alpha, beta, base, depth, state);
#pragma unroll
    for (int i = 0; i < kStreamed; ++i)
      if (base + i * cut.lanes < share.span) out[base + i * cut.lanes] = T(state[i]);
  }
}

}  // namespace

void norm_affine_forward(Address stream, Cut cut, int teams, int resident, Address mail, Trace trace, Stop stop, View x,
                         View alpha, View beta, View out) {
  with_type(x.dtype, [&](auto type) {
    using T = decltype(type);
    const auto kernel = resident ? loop<T, true> : loop<T, false>;
    if (resident) {
      // The limit belongs to the kernel, not to this launch, so it is set alike by every thread that launches one.
      int device, most;
      check(cudaGetDevice(&device));
      check(cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most - kTeamStaticBytes));
    }
    const int shared_bytes = resident * 2 * sizeof(T) * kTeamThreads;
    const Launch launch{int64_t{teams} * cut.splits, kTeamThreads, stream, shared_bytes, cut.splits > 1};
    launch(kernel, cut, resident, reinterpret_cast<Word*>(mail), trace, stop, x, alpha, beta, out);
  });
}

void norm_affine_stop(Address stream, int images, int channels, Trace trace, Stop stop) {
  Launch{images, 32, stream}(apply_stop, channels, trace, stop);
}

void norm_affine_replay(Address stream, Cut cut, bool only_stopped, Trace trace, View x, View alpha, View beta,
                        View out) {
  with_type(x.dtype,
            [&](auto type) { over(cut, stream)(replay<decltype(type)>, cut, only_stopped, trace, x, alpha, beta, out); });
}

}  // namespace lowlight::cuda
