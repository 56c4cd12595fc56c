// Shares tasks among threads, each of which has its own views of the maps as planes of float32.
#pragma once

#include "../planes.h"
#include "../threads.h"

namespace lowlight::LOWLIGHT_ISA::exposure {

struct Worker {
  std::vector<Planes> maps;
  std::vector<float> scratch;

  Worker(const std::vector<View>& views, int64_t span, int64_t floats) : scratch(floats) {
    maps.reserve(views.size());
    for (const View& view : views) maps.emplace_back(view, std::min(span, view.h * view.w));
  }
};

// Calls body(worker, task) for `count` tasks. A worker can hold `span` pixels of each of `views`, and `scratch` floats.
template <class Body>
void for_tasks(int threads, int64_t count, const std::vector<View>& views, int64_t span, int64_t scratch, Body body) {
  const auto share = [&](Team team, Worker& worker) {
    for (int64_t task = team.begin(count); task < team.end(count); ++task) body(worker, task);
  };
  const View& first = views[0];
  threads = count > 1 ? useful_threads(threads, first.n * first.c * first.h * first.w) : 1;
  run_workers<Worker>(threads, share, views, span, scratch);
}

}  // namespace lowlight::LOWLIGHT_ISA::exposure
