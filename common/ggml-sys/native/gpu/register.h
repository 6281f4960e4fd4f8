// Registers a GPU back end's devices. Each back end exports one function, which calls this.
//
// A driver that is missing or broken must leave a working CPU build behind, so a device that cannot
// start is left out, with a warning.

#pragma once

#include <stdexcept>

#include "../barrier.h"
#include "ggml-backend-impl.h"
#include "ggml-impl.h"

template <typename Work> static void or_warn(const char * subject, Work work) noexcept {
    try {
        const lmrs_throwing_asserts scope;
        work();
    } catch (...) {
        lmrs_keep_exception();
        GGML_LOG_WARN("%s is not used: %s\n", subject, lmrs_last_exception());
    }
}

// Each back end claims RWKV's recurrences for any head size, then aborts or is wrong unless it is 64,
// or 128 for gated linear attention.
static bool is_odd_recurrence(const ggml_tensor * op) {
    if (op->op == GGML_OP_GATED_LINEAR_ATTN) {
        return op->src[0]->ne[0] != 64 && op->src[0]->ne[0] != 128;
    }
    // llama.cpp's loader asks where to put the weight with made-up sizes.
    const bool is_real_v6 = op->op == GGML_OP_RWKV_WKV6 && op->src[3]->data;
    return (is_real_v6 || op->op == GGML_OP_RWKV_WKV7) && op->src[0]->ne[0] != 64;
}

static void leave_odd_recurrences_to_cpu(ggml_backend_dev_t device) {
    // A back end's devices all have the same one.
    static const auto upstream = device->iface.supports_op;
    device->iface.supports_op  = [](ggml_backend_dev_t device, const ggml_tensor * op) {
        return !is_odd_recurrence(op) && upstream(device, op);
    };
}

// `check` gets each device's index, and throws to leave it out.
static void register_devices(const char * name, ggml_backend_reg_t (*start)(), void (*check)(size_t) = nullptr) noexcept {
    or_warn(name, [&] {
        const ggml_backend_reg_t registry = start();
        if (!registry) {
            throw std::runtime_error("no driver started");
        }
        for (size_t index = 0; index < ggml_backend_reg_dev_count(registry); index++) {
            const ggml_backend_dev_t device = ggml_backend_reg_dev_get(registry, index);
            or_warn(ggml_backend_dev_name(device), [&] {
                if (check) {
                    check(index);
                }
                const ggml_backend_t trial = ggml_backend_dev_init(device, nullptr);
                if (!trial) {
                    throw std::runtime_error("it did not start");
                }
                ggml_backend_free(trial);
                leave_odd_recurrences_to_cpu(device);
                ggml_backend_device_register(device);
            });
        }
    });
}
