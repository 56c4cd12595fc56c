// The loop's backward pass, in three passes over the maps where a pass for each step would take eleven.
//
// Step k turns the gradient G of its output into r_k (u_k - A_k - n_k B_k). Here n_k is its normalised input, r_k the
// inverse deviation, u_k = w_k G with w_k the gain where the ReLU was open, and A_k and B_k the plane's means of u_k
// and u_k n_k. Those means depend on the means of later steps, but linearly. So for a batch of steps, one pass gathers
// the coefficients, and a small triangular system for each plane then gives all its means. A last pass applies them.
#include "cuda_common.cuh"

namespace lowlight::cuda {
namespace {

struct alignas(16) Statistics {
  float mean, inverse_std, mean_grad, mean_product;
};

struct Inputs {
  Map grad, x, alpha, beta;
};

// Fills a block's (steps, kMaxAcross) table, in which the means of steps from `solved` on are known.
__device__ void load_statistics(const Cut& cut, const Share& share, const Trace& trace, const float2* sums, int solved,
                                int depth, Statistics* table) {
#pragma unroll 1
  for (int i = threadIdx.x; i < depth * cut.across; i += kThreads) {
    const int step = i / cut.across, column = i % cut.across;
    const int channel = min(share.first_channel + column, cut.channels - 1);
    const int64_t entry = (int64_t{share.image} * trace.steps + step) * cut.channels + channel;
    const float2 means = step >= solved ? sums[entry] : float2{};
    table[step * kMaxAcross + column] = {trace.mean[entry], inverse_deviation(trace.var[entry], trace.eps), means.x,
                                         means.y};
  }
  __syncthreads();
}

// Walks a thread's elements `Count` at a time, loading the next while the last are worked on.
template <class T, int Count>
struct Walk {
  Strip<T> strips[4];
  T loaded[4][Count];
  float grad[Count], x[Count], gain[Count], beta[Count];

  __device__ Walk(const Inputs& maps, const Share& share)
      : strips{{maps.grad, share}, {maps.x, share}, {maps.alpha, share}, {maps.beta, share}} {}

  __device__ void load(const Cut& cut, const Share& share, int base) {
#pragma unroll
    for (int i = 0; i < Count; ++i)
#pragma unroll
      for (int map = 0; map < 4; ++map) loaded[map][i] = strips[map][min(base + i * cut.lanes, share.span - 1)];
  }

  // Elements past the span get no gain, and so add to no sum.
  template <class Visit>
  __device__ void each(const Cut& cut, const Share& share, Visit visit) {
    load(cut, share, share.lane);
#pragma unroll 1
    for (int base = share.lane; base < share.span; base += Count * cut.lanes) {
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        grad[i] = widen(loaded[0][i]);
        x[i] = widen(loaded[1][i]);
        gain[i] = base + i * cut.lanes < share.span ? widen(loaded[2][i]) + 1 : 0;
        beta[i] = widen(loaded[3][i]);
      }
      load(cut, share, base + Count * cut.lanes);
      visit(base);
    }
  }

  template <int Steps>
  __device__ void advance(const Statistics* column, int depth, float (&normalised)[Steps][Count]) {
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      if (step >= depth) break;
      const Statistics at = column[step * kMaxAcross];
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        normalised[step][i] = normalise(x[i], at.mean, at.inverse_std);
        x[i] = affine_relu(normalised[step][i], gain[i], beta[i]);
      }
    }
  }

  // `value` where the ReLU was open. Negated, so that the compiler does not hold every step's output for this.
  __device__ float where_open(int i, float normalised, float value) const {
    return relu_backward(value, -fmaf(-gain[i], normalised, -beta[i]));
  }

  __device__ void retreat(int i, const Statistics& at, float normalised, float open_grad) {
    // A rounded product, so that taking its own mean from it leaves exactly zero.
    const float scaled = __fmul_rn(open_grad, gain[i]);
    grad[i] = normalise_backward(scaled, normalised, at.mean_grad, at.mean_product, at.inverse_std);
  }
};

// A batch's sums. With t the product of w_k .. w_(j-1), step k has, for each later step j of the batch, the sums of
// t, t n_j, t n_k and t n_k n_j; and with t running to the batch's end, those of t G and t G n_k.
__host__ __device__ constexpr int direct_sums(int k) { return 2 * k * k; }
__host__ __device__ constexpr int pair_sums(int k, int j) { return 2 * j * j + 2 + 4 * k; }

template <class T, int First, int Batch, int Steps>
__global__ void __launch_bounds__(kThreads, Steps == 1 ? 4 : 2)
    gather(Cut cut, Trace trace, Inputs maps, const float2* sums, float* partials) {
  constexpr int kCount = Steps == 1 ? 8 : 4, kSums = direct_sums(Batch);
  __shared__ Statistics table[Steps * kMaxAcross];
  __shared__ float spread[kSums][kThreads + 1];
  const Share share(cut);
  const int depth = trace.depth[share.image];
  if (depth <= First) return;
  load_statistics(cut, share, trace, sums, First + Batch, depth, table);

  float totals[kSums] = {};
  if (share.writes) {
    const Statistics* column = table + share.column;
    Walk<T, kCount> walk(maps, share);
    // Steps past the depth stay at zero, and `solve` ignores their sums.
    float normalised[Steps][kCount] = {};
    walk.each(cut, share, [&](int) {
      walk.advance(column, depth, normalised);
#pragma unroll
      for (int step = Steps - 1; step >= First + Batch; --step) {
        if (step >= depth) continue;
        const Statistics at = column[step * kMaxAcross];
#pragma unroll
        for (int i = 0; i < kCount; ++i)
          walk.retreat(i, at, normalised[step][i], walk.where_open(i, normalised[step][i], walk.grad[i]));
      }
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        float w[Batch];
        float u = walk.grad[i];
#pragma unroll
        for (int k = Batch - 1; k >= 0; --k) {
          const float n = normalised[First + k][i];
          w[k] = walk.where_open(i, n, walk.gain[i]);
          if (k == 0 || First + k < depth) u = __fmul_rn(u, w[k]);
          totals[direct_sums(k)] += u;
          totals[direct_sums(k) + 1] += u * n;
          float t = 1;
#pragma unroll
          for (int j = k + 1; j < Batch; ++j) {
            t *= w[j - 1];
            float* pair = totals + pair_sums(k, j);
            pair[0] += t;
            pair[1] += t * normalised[First + j][i];
            pair[2] += t * n;
            pair[3] += t * n * normalised[First + j][i];
          }
        }
      }
    });
  }

  // Where pixels are innermost a block has one channel, and each warp first sums its own.
  const int rows = cut.channels_inner ? cut.lanes : kThreads / 32;
#pragma unroll
  for (int sum = 0; sum < kSums; ++sum) {
    if (cut.channels_inner) {
      spread[sum][threadIdx.x] = totals[sum];
    } else {
      const float total = sum_lanes(totals[sum]);
      if (threadIdx.x % 32 == 0) spread[sum][threadIdx.x / 32] = total;
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < kSums * min(cut.across, cut.channels - share.first_channel); i += kThreads) {
    const int sum = i % kSums, column = i / kSums;
    float total = 0;
    for (int row = 0; row < rows; ++row) total += spread[sum][row * cut.across + column];
    const int64_t plane = int64_t{share.image} * cut.channels + share.first_channel + column;
    partials[(plane * cut.splits + blockIdx.x % cut.splits) * kSums + sum] = total;
  }
}

// One block for each plane.
template <int Batch>
__global__ void __launch_bounds__(kThreads) solve(Cut cut, Trace trace, int first, const float* partials, float2* sums) {
  constexpr int kSums = direct_sums(Batch), kRows = Batch == 1 ? 32 : kThreads / kSums;
  __shared__ float spread[kRows][kSums], means[kSums], inverse_stds[Batch];
  const int image = blockIdx.x / cut.channels, steps = min(trace.depth[image] - first, Batch);
  if (steps <= 0) return;
  const int64_t entry = (int64_t{image} * trace.steps + first) * cut.channels + blockIdx.x % cut.channels;
  const int thread = threadIdx.x;
  if (thread < steps) inverse_stds[thread] = inverse_deviation(trace.var[entry + thread * cut.channels], trace.eps);
  if (thread < kRows * kSums) {
    const float* own = partials + int64_t{blockIdx.x} * cut.splits * kSums;
    float total = 0;
#pragma unroll 16
    for (int i = thread; i < cut.splits * kSums; i += kRows * kSums) total += own[i];
    spread[thread / kSums][thread % kSums] = total;
  }
  __syncthreads();
  if (thread < kSums) {
    float total = 0;
    for (int row = 0; row < kRows; ++row) total += spread[row][thread];
    means[thread] = total / static_cast<float>(cut.pixels);
  }
  __syncthreads();
  if (thread > 0) return;

  double mean_grad[Batch], mean_product[Batch];
#pragma unroll
  for (int k = Batch - 1; k >= 0; --k) {
    if (k >= steps) continue;
    double a = means[direct_sums(k)], b = means[direct_sums(k) + 1];
#pragma unroll
    for (int j = Batch - 1; j > k; --j) {
      if (j >= steps) continue;
      const float* pair = means + pair_sums(k, j);
      a = (a - pair[0] * mean_grad[j] - pair[1] * mean_product[j]) * inverse_stds[j];
      b = (b - pair[2] * mean_grad[j] - pair[3] * mean_product[j]) * inverse_stds[j];
    }
    sums[entry + k * cut.channels] = {static_cast<float>(mean_grad[k] = a), static_cast<float>(mean_product[k] = b)};
  }
}

template <class T, int Steps>
__global__ void __launch_bounds__(kThreads, Steps == 1 ? 3 : 2)
    apply(Cut cut, Trace trace, Inputs maps, const float2* sums, Map grad_x_map, Map grad_alpha_map, Map grad_beta_map) {
  constexpr int kCount = 4;
  __shared__ Statistics table[Steps * kMaxAcross];
  const Share share(cut);
  const int depth = trace.depth[share.image];
  load_statistics(cut, share, trace, sums, 0, depth, table);
  if (!share.writes) return;
  const Statistics* column = table + share.column;
  const Strip<T> grad_x(grad_x_map, share), grad_alpha(grad_alpha_map, share), grad_beta(grad_beta_map, share);
  Walk<T, kCount> walk(maps, share);
  walk.each(cut, share, [&](int base) {
    float normalised[Steps][kCount], alpha_total[kCount] = {}, beta_total[kCount] = {};
    walk.advance(column, depth, normalised);
#pragma unroll
    for (int step = Steps - 1; step >= 0; --step) {
      if (step >= depth) continue;
      const Statistics at = column[step * kMaxAcross];
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const float open_grad = walk.where_open(i, normalised[step][i], walk.grad[i]);
        alpha_total[i] += open_grad * normalised[step][i];
        beta_total[i] += open_grad;
        walk.retreat(i, at, normalised[step][i], open_grad);
      }
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int pixel = base + i * cut.lanes;
      if (pixel >= share.span) break;
      grad_x[pixel] = T(walk.grad[i]);
      grad_alpha[pixel] = T(alpha_total[i]);
      grad_beta[pixel] = T(beta_total[i]);
    }
  });
}

}  // namespace

void norm_affine_backward(Address stream, Cut gather_cut, Cut apply_cut, Address partials_address,
                          Address sums_address, Trace trace, View grad, View x, View alpha, View beta, View grad_x,
                          View grad_alpha, View grad_beta) {
  static_assert(kHistory == 2 * kBatch && kBatchSums == direct_sums(kBatch));
  const Inputs maps{grad, x, alpha, beta};
  float* partials = reinterpret_cast<float*>(partials_address);
  float2* sums = reinterpret_cast<float2*>(sums_address);
  const auto find_means = [&](auto gather_kernel, auto solve_kernel, int first) {
    over(gather_cut, stream)(gather_kernel, gather_cut, trace, maps, sums, partials);
    Launch{x.n * x.c, kThreads, stream}(solve_kernel, gather_cut, trace, first, partials, sums);
  };
  with_type(x.dtype, [&](auto type) {
    using T = decltype(type);
    if (trace.steps > kBatch) find_means(gather<T, kBatch, kBatch, kHistory>, solve<kBatch>, kBatch);
    if (trace.steps > 1)
      find_means(gather<T, 0, kBatch, kHistory>, solve<kBatch>, 0);
    else
      find_means(gather<T, 0, 1, 1>, solve<1>, 0);
    const auto kernel = trace.steps > 1 ? apply<T, kHistory> : apply<T, 1>;
    over(apply_cut, stream)(kernel, apply_cut, trace, maps, sums, grad_x, grad_alpha, grad_beta);
  });
}

}  // namespace lowlight::cuda
