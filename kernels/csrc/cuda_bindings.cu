// lowlight.kernels._native.cuda
#include <pybind11/pybind11.h>

#include "cuda_kernels.cuh"
#include "view_caster.h"

namespace py = pybind11;

void bind_cuda(py::module_& module) {
  using namespace lowlight::cuda;
  module.attr("THREADS") = kThreads;
  module.attr("MAX_ACROSS") = kMaxAcross;
  module.attr("TEAM_THREADS") = kTeamThreads;
  module.attr("MAX_TEAM") = kMaxTeam;
  module.attr("TEAM_STATIC_BYTES") = kTeamStaticBytes;
  module.attr("HISTORY") = kHistory;
  module.attr("BATCH_SUMS") = kBatchSums;
  module.def("most_resident", &most_resident);

  py::class_<Cut>(module, "Cut")
      .def(py::init<int, int, int64_t, bool, int, int, int, int, int>())
      .def_readonly("across", &Cut::across)
      .def_readonly("groups", &Cut::groups)
      .def_readonly("span", &Cut::span)
      .def_readonly("splits", &Cut::splits);
  py::class_<Trace>(module, "Trace").def(py::init([](Address mean, Address var, Address depth, int steps, float eps) {
    return Trace{reinterpret_cast<float*>(mean), reinterpret_cast<float*>(var), reinterpret_cast<int*>(depth), steps,
                 eps};
  }));
  py::class_<Stop>(module, "Stop").def(py::init([](Address weight, Address bias, float threshold, int patience) {
    return Stop{reinterpret_cast<float*>(weight), reinterpret_cast<float*>(bias), threshold, patience};
  }));

  const py::call_guard<py::gil_scoped_release> unlocked;
  module.def("curve_forward", &curve_forward, unlocked);
  module.def("curve_backward", &curve_backward, unlocked);
  module.def("norm_affine_forward", &norm_affine_forward, unlocked);
  module.def("norm_affine_stop", &norm_affine_stop, unlocked);
  module.def("norm_affine_replay", &norm_affine_replay, unlocked);
  module.def("norm_affine_backward", &norm_affine_backward, unlocked);
}
