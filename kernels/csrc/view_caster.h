// Lets a bound function take a View.
#pragma once

#include <pybind11/pybind11.h>

#include <tuple>

#include "view.h"

namespace pybind11::detail {

template <>
struct type_caster<lowlight::View> {
  PYBIND11_TYPE_CASTER(lowlight::View, const_name("View"));

  bool load(handle source, bool convert) {
    using Four = std::tuple<int64_t, int64_t, int64_t, int64_t>;
    using Packed = std::tuple<uintptr_t, int, Four, Four>;
    make_caster<Packed> packed;
    if (!packed.load(source, convert)) return false;
    const auto [address, dtype, sizes, strides] = cast_op<Packed>(std::move(packed));
    value.data = reinterpret_cast<void*>(address);
    value.dtype = static_cast<lowlight::DType>(dtype);
    std::tie(value.n, value.c, value.h, value.w) = sizes;
    std::tie(value.stride_n, value.stride_c, value.stride_h, value.stride_w) = strides;
    return true;
  }
};

}  // namespace pybind11::detail
