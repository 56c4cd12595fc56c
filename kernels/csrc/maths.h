// The per-element maths, for C++ and CUDA alike. T is float, or on a CPU a vector of floats.
#pragma once

#include <cmath>

#ifdef __CUDACC__
#define LOWLIGHT_INLINE __host__ __device__ __forceinline__
#else
#define LOWLIGHT_INLINE inline __attribute__((always_inline))
#endif

namespace lowlight {

// The curve.

template <class T>
LOWLIGHT_INLINE T curve_step(T x, T a) {
  return x + a * x * (1.0f - x);
}

template <class T>
LOWLIGHT_INLINE T curve_slope_in_x(T x, T a) {
  return 1.0f + a * (1.0f - 2.0f * x);
}

template <class T>
LOWLIGHT_INLINE T curve_slope_in_a(T x) {
  return x * (1.0f - x);
}

// Normalise-affine. `gain` is alpha + 1.

LOWLIGHT_INLINE float inverse_deviation(float var, float eps) { return 1.0f / sqrtf(var + eps); }

template <class T>
LOWLIGHT_INLINE T normalise(T x, T mean, T inverse_std) {
  return (x - mean) * inverse_std;
}

// Keeps a NaN, as torch.relu does.
template <class T>
LOWLIGHT_INLINE T relu(T y) {
  return y < T{} ? T{} : y;
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
template <>
LOWLIGHT_INLINE float relu(float y) {
  asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(y));  // one instruction, where the compiler makes two
  return y;
}
#endif

template <class T>
LOWLIGHT_INLINE T affine_relu(T normalised, T gain, T beta) {
  return relu<T>(gain * normalised + beta);
}

template <class T>
LOWLIGHT_INLINE T relu_backward(T grad, T output) {
  return output <= T{} ? T{} : grad;
}

// `grad` is that of `normalised`; `mean_grad` and `mean_product` are the plane's means of grad and grad * normalised.
template <class T>
LOWLIGHT_INLINE T normalise_backward(T grad, T normalised, T mean_grad, T mean_product, T inverse_std) {
  return (grad - mean_grad - normalised * mean_product) * inverse_std;
}

// The early stop of one image. Feed it `weight . var(X_k) + bias` for k = 0, 1, ...; it says whether the depth is k.
struct StopRule {
  float threshold;
  int patience;
  float confidence = NAN;  // so that X_0 counts as no calm change
  int calm = 0;

  LOWLIGHT_INLINE bool stops_at(float logit) {
    const float next = 1.0f / (1.0f + expf(-logit));
    calm = fabsf(next - confidence) < threshold ? calm + 1 : 0;
    confidence = next;
    return calm >= patience;
  }
};

// Centred moments of a set of values. Merging them (Chan et al.) cannot make the variance negative.
template <class Real>
struct Moments {
  Real count, mean, squares;  // `squares` sums the squared distances from `mean`

  LOWLIGHT_INLINE void merge(const Moments& other) {
    const Real total = count + other.count;
    const Real share = other.count / (total > 0 ? total : Real(1));
    const Real delta = other.mean - mean;
    squares += other.squares + delta * (delta * (count * share));
    mean += delta * share;
    count = total;
  }
};

}  // namespace lowlight
