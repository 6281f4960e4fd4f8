#include "state_ops.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace lmrs_rwkv {
namespace {

// One thread's share of some items.
struct Share {
    Share(int64_t items, int thread, int threads) :
        begin(items * thread / threads),
        end(items * (thread + 1) / threads) {}

    int64_t begin, end;
};

float * floats(const ggml_tensor * tensor) {
    return static_cast<float *>(tensor->data);
}

ggml_tensor * node(ggml_context * ctx, int64_t rows, int64_t columns, std::vector<ggml_tensor *> inputs,
                   ggml_custom_op_t compute, StatePart * part) {
    return ggml_custom_4d(ctx, GGML_TYPE_F32, rows, columns, 1, 1, inputs.data(), inputs.size(), compute,
                          GGML_N_TASKS_MAX, part);
}

void compute_read(ggml_tensor * out, int thread, int threads, void * data) {
    const auto & part = *static_cast<StatePart *>(data);
    const Share  share(part.length, thread, threads);
    for (int64_t state = 0; state < part.count; state++) {
        std::copy(part.of(state) + share.begin, part.of(state) + share.end,
                  floats(out) + state * part.length + share.begin);
    }
}

void compute_write(ggml_tensor * out, int thread, int threads, void * data) {
    const auto & part = *static_cast<StatePart *>(data);
    const Share  share(part.length, thread, threads);
    for (int64_t state = 0; state < part.count; state++) {
        const float * values = floats(out->src[0]) + state * part.length;
        std::copy(values + share.begin, values + share.end, part.of(state) + share.begin);
    }
}

// e^a and e^b, both divided by the larger so that neither overflows.
struct Weighting {
    Weighting(float a, float b) : largest(std::max(a, b)) {
        const float smaller = std::exp(-std::fabs(a - b));
        past                = a > b ? 1 : smaller;
        present             = a > b ? smaller : 1;
    }

    float largest, past, present;
};

void compute_wkv4(ggml_tensor * out, int thread, int threads, void * data) {
    const auto &  memory = *static_cast<StatePart *>(data);
    const int64_t width = out->ne[0], run = out->ne[1] / memory.count;
    const float * bonus = floats(out->src[2]), *decay = floats(out->src[3]);
    const Share   share(width, thread, threads);
    for (int64_t token = 0; token < out->ne[1]; token++) {
        const float * k = floats(out->src[0]) + token * width, *v = floats(out->src[1]) + token * width;
        float *       y = floats(out) + token * width;
        float *       numerator = memory.of(token / run), *denominator = numerator + width, *scale = denominator + width;
        for (int64_t i = share.begin; i < share.end; i++) {
            const Weighting now(scale[i], bonus[i] + k[i]), next(scale[i] + decay[i], k[i]);
            y[i] = (now.past * numerator[i] + now.present * v[i]) / (now.past * denominator[i] + now.present);
            numerator[i]   = next.past * numerator[i] + next.present * v[i];
            denominator[i] = next.past * denominator[i] + next.present;
            scale[i]       = next.largest;
        }
    }
}

void compute_wkv7(ggml_tensor * out, int thread, int threads, void * data) {
    const auto &  memory = *static_cast<StatePart *>(data);
    const int64_t width = out->ne[0], size = memory.length / width, run = out->ne[1] / memory.count;
    const Share   share(width / size, thread, threads);
    for (int64_t head = share.begin; head < share.end; head++) {
        for (int64_t token = 0; token < out->ne[1]; token++) {
            const int64_t at    = token * width + head * size;
            const auto    input = [&](int index) { return floats(out->src[index]) + at; };
            const float * r = input(0), *w = input(1), *k = input(2), *v = input(3), *a = input(4), *b = input(5);
            for (int64_t i = 0; i < size; i++) {
                float * row      = memory.of(token / run) + (head * size + i) * size;
                float   recalled = 0, y = 0;
                for (int64_t j = 0; j < size; j++) {
                    recalled += row[j] * a[j];
                }
                for (int64_t j = 0; j < size; j++) {
                    row[j] = row[j] * w[j] + v[i] * k[j] + recalled * b[j];
                    y += row[j] * r[j];
                }
                floats(out)[at + i] = y;
            }
        }
    }
}

}  // namespace

ggml_tensor * read_state(ggml_context * ctx, StatePart * part) {
    return node(ctx, part->length, part->count, {}, compute_read, part);
}

ggml_tensor * write_state(ggml_context * ctx, StatePart * part, ggml_tensor * values, ggml_tensor * read) {
    return node(ctx, 1, 1, { values, read }, compute_write, part);
}

ggml_tensor * wkv4(ggml_context * ctx, StatePart * memory, ggml_tensor * k, ggml_tensor * v, ggml_tensor * bonus,
                   ggml_tensor * decay) {
    return node(ctx, k->ne[0], k->ne[1], { k, v, bonus, decay }, compute_wkv4, memory);
}

ggml_tensor * wkv7(ggml_context * ctx, StatePart * memory, ggml_tensor * r, ggml_tensor * w, ggml_tensor * k,
                   ggml_tensor * v, ggml_tensor * a, ggml_tensor * b) {
    return node(ctx, r->ne[0], r->ne[1], { r, w, k, v, a, b }, compute_wkv7, memory);
}

}  // namespace lmrs_rwkv
