// The curve. In channels_last a step's parameters are a few bytes out of every pixel, so a block moves its whole span
// of them through shared memory, in order, and picks them out there.
#include "cuda_common.cuh"

namespace lowlight::cuda {
namespace {

constexpr int kRun = 8;    // steps whose parameters are loaded together, and whose inputs stay in registers
constexpr int kAhead = 4;  // pixels that a thread loads before it uses the first

extern __shared__ uint4 stage[];

template <class T>
__device__ void copy_span(void* to, const void* from, int bytes) {
  const bool aligned = (reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % 16 == 0;
  const int vectors = aligned ? bytes / 16 : 0;
#pragma unroll 1
  for (int first = threadIdx.x; first < vectors; first += 4 * kThreads) {
    uint4 values[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] = static_cast<const uint4*>(from)[min(first + i * kThreads, vectors - 1)];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      if (first + i * kThreads < vectors) static_cast<uint4*>(to)[first + i * kThreads] = values[i];
  }
  for (int i = vectors * 16 / sizeof(T) + threadIdx.x; i < bytes / sizeof(T); i += kThreads)
    static_cast<T*>(to)[i] = static_cast<const T*>(from)[i];
}

__device__ char* span_start(const Map& map, const Share& share) {
  return map.data + share.image * map.image_stride + share.start * map.pixel_stride;
}

// A thread's view of the parameter maps, or of their gradient.
template <class T, bool Staged>
struct Steps {
  Strip<T> first;
  int64_t stride;

  __device__ Steps(const Map& map, const Share& share, int channels)
      : first(map, share), stride(channels * map.channel_stride) {
    if (Staged) first.data = reinterpret_cast<char*>(stage) + share.channel * sizeof(T);
  }

  __device__ T& operator()(int pixel, int step) const {
    if (Staged) return *reinterpret_cast<T*>(first.data + (pixel * first.stride + step * static_cast<int>(stride)));
    return *reinterpret_cast<T*>(reinterpret_cast<char*>(&first[pixel]) + step * stride);
  }
};

template <class T, bool Staged>
__global__ void __launch_bounds__(kThreads) forward(Cut cut, int steps, Map image_map, Map params_map, Map out_map) {
  const Share share(cut);
  const Strip<T> image(image_map, share), out(out_map, share);
  const Steps<T, Staged> params(params_map, share, cut.channels);
  if (Staged) {
    copy_span<T>(stage, span_start(params_map, share), share.span * params_map.pixel_stride);
    __syncthreads();
  }
  if (!share.writes) return;
  for (int base = share.lane; base < share.span; base += kAhead * cut.lanes) {
    int pixel[kAhead];
    float x[kAhead];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      pixel[i] = min(base + i * cut.lanes, share.span - 1);
      x[i] = widen(image[pixel[i]]);
    }
    for (int first = 0; first < steps; first += kRun) {
      T a[kRun][kAhead];
#pragma unroll
      for (int k = 0; k < kRun; ++k)
#pragma unroll
        for (int i = 0; i < kAhead; ++i) a[k][i] = params(pixel[i], min(first + k, steps - 1));
#pragma unroll
      for (int k = 0; k < kRun; ++k)
#pragma unroll
        for (int i = 0; i < kAhead; ++i) x[i] = first + k < steps ? curve_step(x[i], widen(a[k][i])) : x[i];
    }
#pragma unroll
    for (int i = 0; i < kAhead; ++i)
      if (base + i * cut.lanes < share.span) out[pixel[i]] = T(x[i]);
  }
}

// When staged, each gradient overwrites its parameter. Runs go from last to first, so none is needed again.
template <class T, bool Staged>
__global__ void __launch_bounds__(kThreads)
    backward(Cut cut, int steps, Map grad_map, Map image_map, Map params_map, Map grad_image_map, Map grad_params_map) {
  const Share share(cut);
  const Strip<T> grad(grad_map, share), image(image_map, share), grad_image(grad_image_map, share);
  const Steps<T, Staged> params(params_map, share, cut.channels), grad_params(grad_params_map, share, cut.channels);
  const int last = share.span - 1;
  T next_grad = grad[min(share.lane, last)], next_image = image[min(share.lane, last)];
  if (Staged) {
    copy_span<T>(stage, span_start(params_map, share), share.span * params_map.pixel_stride);
    __syncthreads();
  }
  for (int pixel = share.lane; share.writes && pixel <= last; pixel += cut.lanes) {
    float g = widen(next_grad);
    const float input = widen(next_image);
    next_grad = grad[min(pixel + cut.lanes, last)];
    next_image = image[min(pixel + cut.lanes, last)];
    for (int first = (steps - 1) / kRun * kRun; first >= 0; first -= kRun) {
      float x[kRun] = {input}, a[kRun];
#pragma unroll 1
      for (int k = 0; k < first; ++k) x[0] = curve_step(x[0], widen(params(pixel, k)));
#pragma unroll
      for (int k = 0; k < kRun; ++k) a[k] = widen(params(pixel, min(first + k, steps - 1)));
#pragma unroll
      for (int k = 1; k < kRun; ++k) x[k] = curve_step(x[k - 1], a[k - 1]);
#pragma unroll
      for (int k = kRun - 1; k >= 0; --k) {
        if (first + k >= steps) continue;
        grad_params(pixel, first + k) = T(g * curve_slope_in_a(x[k]));
        g *= curve_slope_in_x(x[k], a[k]);
      }
    }
    grad_image[pixel] = T(g);
  }
  if (Staged) {
    __syncthreads();
    copy_span<T>(span_start(grad_params_map, share), stage, share.span * params_map.pixel_stride);
  }
}

Launch launch(Address stream, const Cut& cut, bool staged, const Map& params) {
  return over(cut, stream, staged ? cut.span * params.pixel_stride : 0);
}

}  // namespace

void curve_forward(Address stream, Cut cut, bool staged, View image, View params, View out) {
  with_type(image.dtype, [&](auto type) {
    using T = decltype(type);
    const auto kernel = staged ? forward<T, true> : forward<T, false>;
    launch(stream, cut, staged, params)(kernel, cut, params.c / image.c, image, params, out);
  });
}

void curve_backward(Address stream, Cut cut, bool staged, View grad, View image, View params, View grad_image,
                    View grad_params) {
  with_type(image.dtype, [&](auto type) {
    using T = decltype(type);
    const auto kernel = staged ? backward<T, true> : backward<T, false>;
    launch(stream, cut, staged, params)(kernel, cut, params.c / image.c, grad, image, params, grad_image, grad_params);
  });
}

}  // namespace lowlight::cuda
