// lowlight.kernels._native. Python has checked every argument and allocated every output.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <atomic>
#include <string>
#include <vector>

#if __has_include(<pthread.h>)
#include <pthread.h>
#endif

#include "cpu/kernels.h"
#include "view_caster.h"

namespace py = pybind11;
using lowlight::CpuKernels;
using lowlight::ExposureKernels;
using lowlight::LayerKernels;

void bind_cuda(py::module_& module);

namespace {

// Best last.
std::vector<const CpuKernels*> supported_kernels() {
  std::vector<const CpuKernels*> supported{&lowlight::baseline::kernels};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) supported.push_back(&lowlight::avx2::kernels);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl"))
    supported.push_back(&lowlight::avx512::kernels);
#endif
  return supported;
}

std::atomic<const CpuKernels*> active;

// OpenMP's threads do not survive a fork, and a child that waited for them would hang.
bool forked = false;

const CpuKernels* table(CpuKernels*) { return active; }
const ExposureKernels* table(ExposureKernels*) { return active.load()->exposure; }
const LayerKernels* table(LayerKernels*) { return active.load()->layers; }

template <class Table, class... Arguments>
void bind_kernel(py::module_& module, const char* name, void (*Table::*kernel)(int, Arguments...)) {
  module.def(
      name,
      [kernel](int threads, Arguments... arguments) {
        (table(static_cast<Table*>(nullptr))->*kernel)(forked ? 1 : threads, arguments...);
      },
      py::call_guard<py::gil_scoped_release>());
}

void bind_cpu(py::module_& module) {
  active = supported_kernels().back();
#if __has_include(<pthread.h>)
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
#endif
  module.attr("threaded") = active.load()->threaded;
  module.def("instruction_set", [] { return active.load()->instruction_set; });
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const CpuKernels* kernels : supported_kernels()) names.push_back(kernels->instruction_set);
    return names;
  });
  module.def("use_instruction_set", [](const std::string& name) {
    for (const CpuKernels* kernels : supported_kernels())
      if (name == kernels->instruction_set) return active.store(kernels);
    throw py::value_error("this CPU does not have " + name);
  });
  bind_kernel(module, "curve_forward", &CpuKernels::curve_forward);
  bind_kernel(module, "curve_backward", &CpuKernels::curve_backward);
  bind_kernel(module, "norm_affine_forward", &CpuKernels::norm_affine_forward);
  bind_kernel(module, "norm_affine_replay", &CpuKernels::norm_affine_replay);
  bind_kernel(module, "norm_affine_backward", &CpuKernels::norm_affine_backward);
  bind_kernel(module, "plane_statistics_forward", &CpuKernels::plane_statistics_forward);
  bind_kernel(module, "plane_statistics_backward", &CpuKernels::plane_statistics_backward);
  bind_kernel(module, "image_losses_forward", &CpuKernels::image_losses_forward);
  bind_kernel(module, "image_losses_backward", &CpuKernels::image_losses_backward);
  bind_kernel(module, "ssim_forward", &CpuKernels::ssim_forward);
  bind_kernel(module, "ssim_backward", &CpuKernels::ssim_backward);
  bind_kernel(module, "yuv_to_rgb", &CpuKernels::yuv_to_rgb);
  bind_kernel(module, "rgb_to_yuv", &CpuKernels::rgb_to_yuv);
  bind_kernel(module, "winograd_conv", &LayerKernels::winograd_conv);
  bind_kernel(module, "gemm_conv", &LayerKernels::gemm_conv);
  bind_kernel(module, "global_pool", &CpuKernels::global_pool);
  bind_kernel(module, "tone_forward", &ExposureKernels::tone_forward);
  bind_kernel(module, "tone_backward", &ExposureKernels::tone_backward);
  bind_kernel(module, "retouch_forward", &ExposureKernels::retouch_forward);
  bind_kernel(module, "retouch_backward", &ExposureKernels::retouch_backward);
  bind_kernel(module, "area_average", &ExposureKernels::area_average);
  bind_kernel(module, "scene_view", &ExposureKernels::scene_view);
  bind_kernel(module, "guided_fit", &ExposureKernels::guided_fit);
  bind_kernel(module, "guided_upsample", &ExposureKernels::guided_upsample);
  bind_kernel(module, "log_brightness", &ExposureKernels::log_brightness);
  bind_kernel(module, "levels", &ExposureKernels::levels);
  bind_kernel(module, "copy_add", &LayerKernels::copy_add);
  bind_kernel(module, "direct_conv_forward", &LayerKernels::direct_conv_forward);
  bind_kernel(module, "direct_conv_backward", &LayerKernels::direct_conv_backward);
  bind_kernel(module, "concat_conv1x1", &LayerKernels::concat_conv1x1);
  bind_kernel(module, "channel_pool", &LayerKernels::channel_pool);
  bind_kernel(module, "channel_pool_backward", &LayerKernels::channel_pool_backward);
  bind_kernel(module, "weight_gradient", &LayerKernels::weight_gradient);
  bind_kernel(module, "winograd_weight_gradient", &LayerKernels::winograd_weight_gradient);
  bind_kernel(module, "weighted_sum", &LayerKernels::weighted_sum);
  bind_kernel(module, "row_sums", &LayerKernels::row_sums);
  bind_kernel(module, "lg_iffb_local_branch", &LayerKernels::lg_iffb_local_branch);
  bind_kernel(module, "bounded_curve", &LayerKernels::bounded_curve);
  bind_kernel(module, "spread", &LayerKernels::spread);
  bind_kernel(module, "pixel_shuffle", &LayerKernels::pixel_shuffle);
  bind_kernel(module, "pixel_unshuffle", &LayerKernels::pixel_unshuffle);
  bind_kernel(module, "depthwise_mlp", &LayerKernels::depthwise_mlp);
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  py::module_ cpu = module.def_submodule("cpu");
  bind_cpu(cpu);
#ifdef LOWLIGHT_WITH_CUDA
  py::module_ cuda = module.def_submodule("cuda");
  bind_cuda(cuda);
#endif
  module.attr("has_cuda") = py::hasattr(module, "cuda");
}
