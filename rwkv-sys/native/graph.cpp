// Activations are [width, tokens]. Single letters follow the RWKV papers.

#include "graph.h"

namespace lmrs_rwkv {
namespace {

using Tensor = ggml_tensor *;

// ggml's wkv7 overruns a head that is not a whole number of its SIMD steps, of which this is the widest.
constexpr int64_t WKV7_STEP = 64;

// A sublayer's normalised input, and the way from each token's to the one before.
struct Shifted {
    Tensor x, to_previous;
};

class Builder {
  public:
    Builder(const Model & model, Graph & graph) :
        model(model),
        graph(graph),
        ctx(graph.context.get()),
        width(model.width),
        tokens(graph.shape.tokens),
        states(graph.shape.states) {}

    void build() {
        graph.tokens = ggml_new_tensor_1d(ctx, GGML_TYPE_I32, tokens);
        ggml_set_input(graph.tokens);
        Tensor h = layer_norm(ggml_get_rows(ctx, model.embedding, graph.tokens), model.input_norm);
        for (const Layer & layer : model.layers) {
            offloaded = layer.offloaded;
            h         = add(h, attention(layer.attention, h));
            h         = add(h, feed_forward(layer.feed_forward, h));
            layer_offset += model.layer_state_length();
        }
        if (graph.shape.wants_logits) {
            graph.logits = project(model.head, layer_norm(last_of_each_state(h), model.output_norm));
            ggml_set_output(graph.logits);
            in_order.push_back(graph.logits);
        }
        for (const auto * list : { &at_start, &in_order, &at_end }) {
            for (Tensor node : *list) {
                ggml_build_forward_expand(graph.nodes, node);
            }
        }
    }

  private:
    Tensor add(Tensor a, Tensor b) { return ggml_add(ctx, a, b); }

    Tensor mul(Tensor a, Tensor b) { return ggml_mul(ctx, a, b); }

    Tensor sigmoid(Tensor x) { return ggml_sigmoid(ctx, x); }

    Tensor project(Tensor matrix, Tensor x) { return ggml_mul_mat(ctx, matrix, x); }

    Tensor by_head(Tensor x) { return ggml_reshape_3d(ctx, x, model.head_size(), model.heads, tokens); }

    Tensor flat(Tensor x) { return ggml_reshape_2d(ctx, x, width, tokens); }

    Tensor columns(Tensor x, int64_t first, int64_t count) {
        return ggml_view_2d(ctx, x, width, count, x->nb[1], first * x->nb[1]);
    }

    Tensor last_of_each_state(Tensor x) { return tokens == states ? x : columns(x, tokens - 1, 1); }

    Tensor layer_norm(Tensor x, const Norm & norm) { return add(mul(ggml_norm(ctx, x, 1e-5f), norm.weight), norm.bias); }

    Tensor head_norm(Tensor x, const Norm & norm) {
        const float epsilon = model.version >= Version::V6 ? 64e-5f : 1e-5f;
        return add(mul(flat(ggml_norm(ctx, by_head(x), epsilon)), norm.weight), norm.bias);
    }

    Tensor low_rank(const LowRank & pair, Tensor x, Tensor (*between)(ggml_context *, Tensor)) {
        Tensor inner = project(pair.down, x);
        Tensor y     = project(pair.up, between ? between(ctx, inner) : inner);
        return pair.bias ? add(y, pair.bias) : y;
    }

    StatePart * state_part(int64_t offset, int64_t length) {
        return &graph.parts.emplace_back(StatePart{ &graph.states, states, layer_offset + offset, length });
    }

    StatePart * memory() { return state_part(2 * width, model.memory_length()); }

    // On the CPU a state is read and written beside its use, while it is in the cache. For a GPU
    // that happens before and after everything else, so that the device runs without a break.
    Tensor read(StatePart * part) {
        Tensor values = read_state(ctx, part);
        if (offloaded) {
            at_start.push_back(values);
        }
        return values;
    }

    void write(StatePart * part, Tensor values, Tensor read) {
        (offloaded ? at_end : in_order).push_back(write_state(ctx, part, values, read));
    }

    Shifted shift(Tensor h, const Norm & norm, int64_t state_offset) {
        StatePart * part = state_part(state_offset, width);
        Tensor      x = layer_norm(h, norm), kept = read(part);
        write(part, last_of_each_state(x), kept);
        Tensor previous = tokens == states ? kept : ggml_concat(ctx, kept, columns(x, 0, tokens - 1), 1);
        return { x, ggml_sub(ctx, previous, x) };
    }

    // v6 makes each share depend on `selector`.
    Tensor mix(const Shifted & in, const Mix & mix, Tensor selector = nullptr) {
        Tensor share = selector ? add(low_rank(mix.offset, selector, ggml_tanh), mix.share) : mix.share;
        return add(mul(in.to_previous, share), in.x);
    }

    // Runs a fused operation, whose result is the outputs followed by the new states.
    template <typename Operation> Tensor recur(Operation operation) {
        StatePart * part   = memory();
        Tensor      before = read(part), result = operation(before);
        write(part, columns(result, tokens, model.head_size() * states), before);
        return columns(result, 0, tokens);
    }

    Tensor feed_forward(const FeedForward & ffn, Tensor h) {
        const Shifted in = shift(h, ffn.norm, 0);
        Tensor        k  = project(ffn.key, mix(in, ffn.mix_k));
        Tensor        y  = project(ffn.value, ggml_sqr(ctx, ggml_relu(ctx, k)));
        return ffn.receptance ? mul(y, sigmoid(project(ffn.receptance, mix(in, ffn.mix_r)))) : y;
    }

    Tensor attention(const Attention & att, Tensor h) {
        const Shifted in       = shift(h, att.norm, width);
        Tensor        selector = model.version == Version::V6 ? mix(in, att.mix_x) : nullptr;
        Tensor        x_v      = mix(in, att.mix_v, selector);
        Tensor        r        = project(att.receptance, mix(in, att.mix_r, selector));
        Tensor        k        = project(att.key, mix(in, att.mix_k, selector));
        Tensor        v        = project(att.value, x_v);
        switch (model.version) {
            case Version::V4:
                return project(att.output, wkv4(ctx, memory(), r, k, v, att.bonus, att.decay.bias));
            case Version::V7:
                return project(att.output, recall_v7(att, in, r, k, with_first_value(att, v, x_v)));
            default:
                return project(att.output, recall_v5_v6(att, in, selector, r, k, v));
        }
    }

    Tensor recall_v5_v6(const Attention & att, const Shifted & in, Tensor selector, Tensor r, Tensor k, Tensor v) {
        Tensor w;
        if (model.version == Version::V6) {
            Tensor rate = ggml_exp(ctx, low_rank(att.decay, mix(in, att.mix_w, selector), ggml_tanh));
            w           = ggml_exp(ctx, ggml_neg(ctx, rate));
        } else {
            w = ggml_repeat(ctx, att.decay.bias, k);
        }
        Tensor y = recur([&](Tensor state) {
            return ggml_rwkv_wkv6(ctx, by_head(k), by_head(v), by_head(r), att.bonus, by_head(w), state);
        });
        y        = head_norm(y, att.head_norm);
        return att.gate ? ggml_swiglu_split(ctx, project(att.gate, mix(in, att.mix_g, selector)), y) : y;
    }

    // v7 draws each layer's value towards the first layer's.
    Tensor with_first_value(const Attention & att, Tensor v, Tensor x_v) {
        if (!first_value) {
            return first_value = v;
        }
        return add(mul(ggml_sub(ctx, first_value, v), sigmoid(low_rank(att.value_residual, x_v, nullptr))), v);
    }

    Tensor recall_v7(const Attention & att, const Shifted & in, Tensor r, Tensor k, Tensor v) {
        Tensor rate = sigmoid(low_rank(att.decay, mix(in, att.mix_w), ggml_tanh));
        Tensor w    = ggml_exp(ctx, ggml_scale(ctx, rate, -0.606531f));
        Tensor a    = sigmoid(low_rank(att.learning_rate, mix(in, att.mix_a), nullptr));
        Tensor g    = low_rank(att.low_rank_gate, mix(in, att.mix_g), ggml_sigmoid);

        Tensor kappa   = flat(ggml_l2_norm(ctx, by_head(mul(k, att.k_k)), 1e-12f));
        Tensor removal = ggml_neg(ctx, kappa), replacement = mul(kappa, a);
        k              = add(mul(mul(ggml_scale_bias(ctx, a, 1, -1), att.k_a), k), k);

        // Copying a batch's states in and out would take longer than the recurrence does.
        const bool stays_in_place = states > 1 && !offloaded;
        Tensor     y;
        if (model.head_size() % WKV7_STEP == 0 && !stays_in_place) {
            y = recur([&](Tensor state) {
                return ggml_rwkv_wkv7(ctx, by_head(r), by_head(w), by_head(k), by_head(v), by_head(removal),
                                      by_head(replacement), state);
            });
        } else {
            y = wkv7(ctx, memory(), r, w, k, v, removal, replacement);
        }
        Tensor bonus = mul(by_head(v), ggml_sum_rows(ctx, by_head(mul(mul(r, k), att.r_k))));
        return mul(add(head_norm(y, att.head_norm), flat(bonus)), g);
    }

    const Model &  model;
    Graph &        graph;
    ggml_context * ctx;
    const int64_t  width, tokens, states;

    int64_t             layer_offset = 0;
    bool                offloaded    = false;
    Tensor              first_value  = nullptr;
    std::vector<Tensor> at_start, in_order, at_end;
};

}  // namespace

Graph::Graph(const Model & model, StepShape shape) : shape(shape) {
    const size_t size = capacity(model);
    context.reset(ggml_init({ size * ggml_tensor_overhead() + ggml_graph_overhead_custom(size, false), nullptr, true }));
    nodes = ggml_new_graph_custom(context.get(), size, false);
    Builder(model, *this).build();
}

}  // namespace lmrs_rwkv
