#include "state_ops.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

namespace lmrs_rwkv {
namespace {

struct Share {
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

// Visits one thread's share of the `items` in each of `states`, as a state and a run of its items.
// With many states a thread gets whole ones, as it does in ggml's operations, so data stays in its cache.
template <typename Visit> void each_share(int64_t states, int64_t items, int thread, int threads, Visit visit) {
    const int64_t begin = states * items * thread / threads, end = states * items * (thread + 1) / threads;
    for (int64_t state = begin / items; state * items < end; state++) {
        visit(state, Share{ std::max<int64_t>(begin - state * items, 0), std::min(end - state * items, items) });
    }
}

void compute_read(ggml_tensor * out, int thread, int threads, void * data) {
    const auto & part = *static_cast<StatePart *>(data);
    each_share(part.count, part.length, thread, threads, [&](int64_t state, Share share) {
        std::copy(part.of(state) + share.begin, part.of(state) + share.end,
                  floats(out) + state * part.length + share.begin);
    });
}

void compute_write(ggml_tensor * out, int thread, int threads, void * data) {
    const auto & part = *static_cast<StatePart *>(data);
    each_share(part.count, part.length, thread, threads, [&](int64_t state, Share share) {
        const float * values = floats(out->src[0]) + state * part.length;
        std::copy(values + share.begin, values + share.end, part.of(state) + share.begin);
    });
}

// e^-|x| to about 2 units in the last place. Unlike std::exp, loops over it vectorise.
inline float exp_of_minus(float x) {
    x = -std::min(std::fabs(x), 87.0f);
    // Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits.
    const float shifted = x * 1.44269504f + 12582912.0f, twos = shifted - 12582912.0f;
    const float rest = x - twos * 0.693359375f + twos * 2.12194440e-4f;
    float       series = 1.0f / 5040;
    for (float coefficient : { 1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 1.0f / 2, 1.0f, 1.0f }) {
        series = series * rest + coefficient;
    }
    uint32_t bits;
    float    power;
    std::memcpy(&bits, &shifted, sizeof bits);
    bits = (bits + 127) << 23;
    std::memcpy(&power, &bits, sizeof power);
    return series * power;
}

// e^a and e^b, both divided by the larger so that neither overflows.
struct Weighting {
    Weighting(float a, float b) : largest(std::max(a, b)) {
        const float smaller = exp_of_minus(a - b);
        first               = a > b ? 1 : smaller;
        second              = a > b ? smaller : 1;
    }

    float largest, first, second;
};

void wkv4_token(Share share, float * __restrict y, float * __restrict numerator, float * __restrict denominator,
                float * __restrict exponent, const float * r, const float * k, const float * v, const float * bonus,
                const float * decay) {
    for (int64_t i = share.begin; i < share.end; i++) {
        const Weighting now(exponent[i], bonus[i] + k[i]), next(exponent[i] + decay[i], k[i]), gate(r[i], 0);
        y[i] = gate.first * (now.first * numerator[i] + now.second * v[i]) /
               ((gate.first + gate.second) * (now.first * denominator[i] + now.second));
        numerator[i]   = next.first * numerator[i] + next.second * v[i];
        denominator[i] = next.first * denominator[i] + next.second;
        exponent[i]    = next.largest;
    }
}

void compute_wkv4(ggml_tensor * out, int thread, int threads, void * data) {
    const auto &  memory = *static_cast<StatePart *>(data);
    const int64_t width = out->ne[0], run = out->ne[1] / memory.count;
    each_share(memory.count, width, thread, threads, [&](int64_t index, Share share) {
        float * state = memory.of(index);
        for (int64_t token = index * run; token < (index + 1) * run; token++) {
            const auto at = [&](const ggml_tensor * tensor) { return floats(tensor) + token * width; };
            wkv4_token(share, at(out), state, state + width, state + 2 * width, at(out->src[0]), at(out->src[1]),
                       at(out->src[2]), floats(out->src[3]), floats(out->src[4]));
        }
    });
}

// Several partial sums let the compiler vectorise it.
inline float dot(const float * a, const float * b, int64_t size) {
    constexpr int LANES       = 8;
    float         sums[LANES] = {};
    const int64_t whole       = size / LANES * LANES;
    for (int64_t j = 0; j < whole; j += LANES) {
        for (int lane = 0; lane < LANES; lane++) {
            sums[lane] += a[j + lane] * b[j + lane];
        }
    }
    float sum = ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
    for (int64_t j = whole; j < size; j++) {
        sum += a[j] * b[j];
    }
    return sum;
}

// A `FIXED` size other than 0 replaces `size`, so that the loops unroll.
template <int64_t FIXED>
void wkv7_head(int64_t size, float * __restrict y, float * __restrict row, const float * r, const float * w,
               const float * k, const float * v, const float * a, const float * b) {
    size = FIXED ? FIXED : size;
    for (int64_t i = 0; i < size; i++, row += size) {
#if defined(__GNUC__)
        // A batch's states come from memory, and the processor does not look past the end of a page.
        for (int64_t line = 0; line < FIXED / 16; line++) {
            __builtin_prefetch(reinterpret_cast<void *>(reinterpret_cast<uintptr_t>(row) + 2048 + 64 * line));
        }
#endif
        const float recalled = dot(row, a, size);
        for (int64_t j = 0; j < size; j++) {
            row[j] = row[j] * w[j] + v[i] * k[j] + recalled * b[j];
        }
        y[i] = dot(row, r, size);
    }
}

void compute_wkv7(ggml_tensor * out, int thread, int threads, void * data) {
    const auto &  memory = *static_cast<StatePart *>(data);
    const int64_t width = out->ne[0], size = memory.length / width, run = out->ne[1] / memory.count;
    const auto    advance = size == 64 ? wkv7_head<64> : wkv7_head<0>;
    each_share(memory.count, width / size, thread, threads, [&](int64_t state, Share heads) {
        for (int64_t head = heads.begin; head < heads.end; head++) {
            for (int64_t token = state * run; token < (state + 1) * run; token++) {
                const int64_t at    = token * width + head * size;
                const auto    input = [&](int index) { return floats(out->src[index]) + at; };
                advance(size, floats(out) + at, memory.of(state) + head * size * size, input(0), input(1), input(2),
                        input(3), input(4), input(5));
            }
        }
    });
}

}  // namespace

ggml_tensor * read_state(ggml_context * ctx, StatePart * part) {
    return node(ctx, part->length, part->count, {}, compute_read, part);
}

ggml_tensor * write_state(ggml_context * ctx, StatePart * part, ggml_tensor * values, ggml_tensor * read) {
    return node(ctx, 1, 1, { values, read }, compute_write, part);
}

ggml_tensor * wkv4(ggml_context * ctx, StatePart * memory, ggml_tensor * r, ggml_tensor * k, ggml_tensor * v,
                   ggml_tensor * bonus, ggml_tensor * decay) {
    return node(ctx, k->ne[0], k->ne[1], { r, k, v, bonus, decay }, compute_wkv4, memory);
}

ggml_tensor * wkv7(ggml_context * ctx, StatePart * memory, ggml_tensor * r, ggml_tensor * w, ggml_tensor * k,
                   ggml_tensor * v, ggml_tensor * a, ggml_tensor * b) {
    return node(ctx, r->ne[0], r->ne[1], { r, w, k, v, a, b }, compute_wkv7, memory);
}

}  // namespace lmrs_rwkv
