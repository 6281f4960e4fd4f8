// Registers the Metal device. ggml lists one even where there is none, as in some virtual machines.

#include "ggml-metal.h"
#include "register.h"

extern "C" void lmrs_register_metal() {
    register_devices("Metal", ggml_backend_metal_reg);
}
