// The C API: it checks arguments, and turns every exception into an error code.

#include <algorithm>
#include <cstdio>
#include <utility>

#include "barrier.h"
#include "devices.h"
#include "quantize.h"
#include "runner.h"

using namespace lmrs_rwkv;

namespace {

struct Errors {
    int  last  = RWKV_ERROR_NONE;
    bool print = true;
};

thread_local Errors thread_errors;

struct Context {
    Context(std::shared_ptr<const Model> model, uint32_t threads) : model(std::move(model)), threads(threads) {
        errors.print = thread_errors.print;
    }

    // Started on first use, so a context that is only cloned has no threads.
    Runner & runner() { return started ? *started : started.emplace(*model, threads); }

    const std::shared_ptr<const Model> model;
    const uint32_t                     threads;
    Errors                             errors;
    std::optional<Runner>              started;
    // The state, for a caller who does not want it.
    std::vector<float>                 scratch;
};

// The API's type stays incomplete, so that it cannot clash with another library's.
Context & unwrap(const rwkv_context * ctx) {
    return *reinterpret_cast<Context *>(const_cast<rwkv_context *>(ctx));
}

Errors & errors_of(const rwkv_context * ctx) {
    return ctx ? unwrap(ctx).errors : thread_errors;
}

// `category` is for failures that name none, such as running out of memory.
template <typename Work> bool guarded(Errors & errors, int category, Work work) noexcept {
    errors.last = RWKV_ERROR_NONE;
    try {
        work();
        return true;
    } catch (const Failure & failure) {
        errors.last = failure.code;
        lmrs_keep_exception();
    } catch (const std::bad_alloc &) {
        errors.last = category | RWKV_ERROR_ALLOC;
        lmrs_keep_exception();
    } catch (...) {
        errors.last = category;
        lmrs_keep_exception();
    }
    if (errors.print) {
        std::fprintf(stderr, "rwkv: %s\n", lmrs_last_exception());
    }
    return false;
}

void require(bool condition, const char * message) {
    if (!condition) {
        throw Failure(RWKV_ERROR_ARGS, message);
    }
}

void check_tokens(const Model & model, const uint32_t * tokens, size_t count) {
    require(std::all_of(tokens, tokens + count, [&](uint32_t token) { return token < model.vocab; }),
            "a token is not in the vocabulary");
}

template <typename GetModel> rwkv_context * new_context(uint32_t threads, int category, GetModel get_model) {
    Context * context = nullptr;
    guarded(thread_errors, category, [&] {
        require(threads > 0 && threads <= GGML_MAX_N_THREADS, "the number of threads is out of range");
        context = new Context(get_model(), threads);
    });
    return reinterpret_cast<rwkv_context *>(context);
}

// The buffer to advance in place, holding `state_in`.
float * working_state(Context & context, const float * state_in, float * state_out) {
    const size_t length = context.model->state_length();
    if (!state_out) {
        context.scratch.resize(length);
        state_out = context.scratch.data();
    }
    if (!state_in) {
        context.model->init_state(state_out);
    } else if (state_in != state_out) {
        std::copy_n(state_in, length, state_out);
    }
    return state_out;
}

}  // namespace

void rwkv_set_print_errors(rwkv_context * ctx, bool print_errors) {
    errors_of(ctx).print = print_errors;
}

bool rwkv_get_print_errors(const rwkv_context * ctx) {
    return errors_of(ctx).print;
}

rwkv_error_flags rwkv_get_last_error(rwkv_context * ctx) {
    return static_cast<rwkv_error_flags>(std::exchange(errors_of(ctx).last, RWKV_ERROR_NONE));
}

rwkv_context * rwkv_init_from_file(const char * path, uint32_t threads, uint32_t gpu_layers) {
    return new_context(threads, RWKV_ERROR_MODEL, [&] {
        require(path, "the path is null");
        const lmrs_throwing_asserts scope;
        return Model::load(path, gpu_layers);
    });
}

rwkv_context * rwkv_clone_context(rwkv_context * ctx, uint32_t threads) {
    return new_context(threads, RWKV_ERROR_CTX, [&] { return unwrap(ctx).model; });
}

void rwkv_free(rwkv_context * ctx) {
    delete reinterpret_cast<Context *>(ctx);
}

bool rwkv_eval(rwkv_context * ctx, uint32_t token, const float * state_in, float * state_out, float * logits_out) {
    return rwkv_eval_sequence(ctx, &token, 1, state_in, state_out, logits_out);
}

bool rwkv_eval_sequence(rwkv_context * ctx, const uint32_t * tokens, size_t length, const float * state_in,
                        float * state_out, float * logits_out) {
    return rwkv_eval_sequence_in_chunks(ctx, tokens, length, Runner::MOST_TOKENS, state_in, state_out, logits_out);
}

bool rwkv_eval_sequence_in_chunks(rwkv_context * ctx, const uint32_t * tokens, size_t length, size_t chunk,
                                  const float * state_in, float * state_out, float * logits_out) {
    Context & context = unwrap(ctx);
    return guarded(context.errors, RWKV_ERROR_GRAPH, [&] {
        require(length > 0, "there are no tokens");
        require(chunk > 0, "the chunk size is zero");
        chunk               = std::min(chunk, Runner::MOST_TOKENS);
        const auto shape_at = [&](size_t done) {
            return StepShape{ int64_t(std::min(chunk, length - done)), 1, logits_out && length - done <= chunk };
        };
        if (tokens) {
            check_tokens(*context.model, tokens, length);
        }
        context.runner().prepare(shape_at(0));
        if (!tokens) {
            return;
        }
        float * state = working_state(context, state_in, state_out);
        for (size_t done = 0; done < length; done += chunk) {
            context.runner().step(shape_at(done), tokens + done, &state, logits_out);
        }
    });
}

bool rwkv_eval_batch(rwkv_context * ctx, const uint32_t * tokens, size_t count, float * const * states,
                     float * logits_out) {
    Context & context = unwrap(ctx);
    return guarded(context.errors, RWKV_ERROR_GRAPH, [&] {
        require(tokens && count > 0, "there are no tokens");
        require(states && std::find(states, states + count, nullptr) == states + count, "a state is null");
        check_tokens(*context.model, tokens, count);
        for (size_t done = 0; done < count; done += Runner::MOST_STATES) {
            const int64_t size   = std::min(Runner::MOST_STATES, count - done);
            float *       logits = logits_out ? logits_out + done * context.model->vocab : nullptr;
            context.runner().step({ size, size, logits != nullptr }, tokens + done, states + done, logits);
        }
    });
}

void rwkv_init_state(const rwkv_context * ctx, float * state) {
    unwrap(ctx).model->init_state(state);
}

size_t rwkv_get_n_vocab(const rwkv_context * ctx) {
    return unwrap(ctx).model->vocab;
}

size_t rwkv_get_n_embed(const rwkv_context * ctx) {
    return unwrap(ctx).model->width;
}

size_t rwkv_get_n_layer(const rwkv_context * ctx) {
    return unwrap(ctx).model->layers.size();
}

size_t rwkv_get_state_len(const rwkv_context * ctx) {
    return unwrap(ctx).model->state_length();
}

size_t rwkv_get_logits_len(const rwkv_context * ctx) {
    return rwkv_get_n_vocab(ctx);
}

uint32_t rwkv_get_gpu_layers(const rwkv_context * ctx) {
    return unwrap(ctx).model->gpu_layers();
}

uint32_t rwkv_get_state_buffer_element_count(const rwkv_context * ctx) {
    return rwkv_get_state_len(ctx);
}

uint32_t rwkv_get_logits_buffer_element_count(const rwkv_context * ctx) {
    return rwkv_get_logits_len(ctx);
}

bool rwkv_quantize_model_file(const char * input, const char * output, const char * type_name) {
    return guarded(thread_errors, RWKV_ERROR_FILE, [&] {
        require(input && output && type_name, "an argument is null");
        const lmrs_throwing_asserts scope;
        quantize(input, output, type_name);
    });
}

const char * rwkv_get_system_info_string(void) {
    const char * result = "";
    Errors       unreported{ RWKV_ERROR_NONE, false };
    guarded(unreported, RWKV_ERROR_CTX, [&] {
        static const std::string info = [] {
            const auto  list = cpu_function<ggml_backend_get_features_t>("ggml_backend_get_features");
            std::string text;
            for (auto * feature = list(ggml_backend_dev_backend_reg(cpu_device())); feature->name; feature++) {
                text += std::string(text.empty() ? "" : " ") + feature->name + "=" + feature->value;
            }
            return text;
        }();
        result = info.c_str();
    });
    return result;
}
