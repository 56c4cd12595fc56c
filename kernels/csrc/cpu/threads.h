// Threads, from the OpenMP pool that torch uses too.
#pragma once

#include <vector>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "simd.h"

namespace lowlight::LOWLIGHT_ISA {

#ifdef _OPENMP
constexpr bool kThreaded = true;
#else
constexpr bool kThreaded = false;
#endif

// The threads that share a job, as one of them sees it.
struct Team {
  int rank = 0, size = 1;

  // This thread's share of `count` tasks.
  int64_t begin(int64_t count) const { return count * rank / size; }
  int64_t end(int64_t count) const { return count * (rank + 1) / size; }

  void wait() const {
    if (size == 1) return;
#pragma omp barrier
  }
};

// One thread if the job, counted in elements touched, is over before others would have started. Otherwise all of
// them, because OpenMP destroys and recreates threads when the size of the team changes.
inline int useful_threads(int threads, int64_t work) { return kThreaded && work >= 65536 ? threads : 1; }

// Runs `body(team, worker)` on each thread. Workers are made first, since a thread must not throw.
template <class Worker, class Body, class... Arguments>
void run_workers(int threads, Body body, const Arguments&... arguments) {
  std::vector<Worker> workers;
  workers.reserve(threads);
  for (int rank = 0; rank < threads; ++rank) workers.emplace_back(arguments...);
  const auto run = [&](Team team) { body(team, workers[team.rank]), finish_streams(); };
  if (threads == 1) return run(Team{});
#ifdef _OPENMP
#pragma omp parallel num_threads(threads)
  run(Team{omp_get_thread_num(), omp_get_num_threads()});
#endif
}

}  // namespace lowlight::LOWLIGHT_ISA
