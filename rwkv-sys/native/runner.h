// Evaluates a model: the threads, the back ends and the graph of the last step.

#pragma once

#include <optional>

#include "graph.h"

namespace lmrs_rwkv {

class Runner {
  public:
    // The most tokens in a step, which bounds the memory for activations.
    static constexpr size_t MOST_TOKENS = 256;
    // The most states in a step. Each has its own logits.
    static constexpr size_t MOST_STATES = 32;

    // A generous estimate of a GPU's memory for the longest step of one state.
    static size_t most_bytes(const Model & model);

    Runner(const Model & model, int threads);

    // Builds the graph, unless the last step had this shape.
    void prepare(StepShape shape);

    // Advances the states in place.
    void step(StepShape shape, const uint32_t * tokens, float * const * states, float * logits);

  private:
    const Model &                                                model;
    std::unique_ptr<ggml_threadpool, void (*)(ggml_threadpool *)> pool;
    std::vector<ggml_backend_ptr>                                backends;
    std::vector<ggml_backend_t>                                  by_priority;
    ggml_backend_sched_ptr                                       scheduler;
    std::optional<Graph>                                         graph;
};

}  // namespace lmrs_rwkv
