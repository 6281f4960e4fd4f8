#include "runner.h"

#include "barrier.h"
#include "devices.h"

namespace lmrs_rwkv {

// Large RWKV models overflow the 16-bit sums that GPUs use by default.
static void sum_in_32_bits(ggml_cgraph * graph) {
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        if (ggml_tensor * node = ggml_graph_node(graph, i); node->op == GGML_OP_MUL_MAT) {
            ggml_prec_set_acc(node, GGML_PREC_F32);
        }
    }
}

size_t Runner::most_bytes(const Model & model) {
    // Each layer keeps its state, before and after, and three activations until the step ends.
    const size_t activations = 32 + 3 * model.layers.size();
    return sizeof(float) * (2 * model.state_length() + activations * MOST_TOKENS * model.width + model.vocab);
}

Runner::Runner(const Model & model, int threads) :
    model(model),
    pool(nullptr, cpu_function<void (*)(ggml_threadpool *)>("ggml_threadpool_free")) {
    const lmrs_throwing_asserts scope;
    for (ggml_backend_dev_t device : { model.gpu, cpu_device() }) {
        if (!device) {
            continue;
        }
        if (!backends.emplace_back(ggml_backend_dev_init(device, nullptr))) {
            throw Failure(RWKV_ERROR_CTX | RWKV_ERROR_ALLOC, std::string("cannot start ") + ggml_backend_dev_name(device));
        }
        by_priority.push_back(backends.back().get());
    }

    // Without a pool ggml starts threads for every token. These spin briefly, then sleep.
    ggml_threadpool_params options = ggml_threadpool_params_default(threads);
    options.poll                   = 1;
    pool.reset(cpu_function<ggml_threadpool * (*) (ggml_threadpool_params *)>("ggml_threadpool_new")(&options));
    ggml_backend_t cpu = by_priority.back();
    cpu_function<void (*)(ggml_backend_t, ggml_threadpool *)>("ggml_backend_cpu_set_threadpool")(cpu, pool.get());
    cpu_function<ggml_backend_set_n_threads_t>("ggml_backend_set_n_threads")(cpu, threads);
}

void Runner::prepare(StepShape shape) {
    if (graph && graph->shape == shape) {
        return;
    }
    const lmrs_throwing_asserts scope;
    if (!scheduler) {
        scheduler.reset(
            ggml_backend_sched_new(by_priority.data(), nullptr, by_priority.size(), Graph::capacity(model), false, false));
    }
    ggml_backend_sched_reset(scheduler.get());
    try {
        graph.emplace(model, shape);
        if (model.gpu) {
            sum_in_32_bits(graph->nodes);
        }
        if (!ggml_backend_sched_alloc_graph(scheduler.get(), graph->nodes)) {
            throw Failure(RWKV_ERROR_GRAPH | RWKV_ERROR_ALLOC, "there is no room for the activations");
        }
    } catch (...) {
        // A scheduler that could not allocate keeps its plan, with no buffer behind it.
        scheduler.reset();
        graph.reset();
        throw;
    }
}

void Runner::step(StepShape shape, const uint32_t * tokens, float * const * states, float * logits) {
    prepare(shape);
    graph->states = states;
    ggml_backend_tensor_set(graph->tokens, tokens, 0, ggml_nbytes(graph->tokens));
    const ggml_status status = ggml_backend_sched_graph_compute(scheduler.get(), graph->nodes);
    if (status != GGML_STATUS_SUCCESS) {
        throw Failure(RWKV_ERROR_GRAPH, ggml_status_to_string(status));
    }
    for (int64_t state = 0; shape.wants_logits && state < shape.states; state++) {
        ggml_backend_tensor_get(graph->logits, logits + state * model.vocab, state * graph->logits->nb[1],
                                model.vocab * sizeof(float));
    }
}

}  // namespace lmrs_rwkv
