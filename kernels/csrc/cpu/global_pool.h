// blocks/global_pool.py, on the kernel of the plane statistics.
#pragma once

#include <cmath>
#include <vector>

#include "plane_statistics.h"

namespace lowlight::LOWLIGHT_ISA {

// `statistics` holds 0 for the mean, 1 for the standard deviation and 2 for the maximum. `out` is dense and float32.
inline void global_pool(int threads, View x, std::vector<int> statistics, View out) {
  const int64_t planes = x.n * x.c;
  std::vector<float> tables(4 * planes);
  const auto table = [&](int i) { return View{&tables[i * planes], DType::float32, x.n, x.c, 1, 1, x.c, 1, 1, 1}; };
  plane_statistics_forward(threads, x, table(0), table(1), table(2), table(3));
  for (int64_t i = planes; i < 2 * planes; ++i) tables[i] = std::sqrt(tables[i] + 1e-8f);
  float* next = floats(out);
  for (int64_t n = 0; n < x.n; ++n)
    for (const int statistic : statistics) next = std::copy_n(&tables[statistic * planes + n * x.c], x.c, next);
}

}  // namespace lowlight::LOWLIGHT_ISA
