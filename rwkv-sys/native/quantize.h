#pragma once

namespace lmrs_rwkv {

// Writes an FP32 or FP16 model again with quantised matrices. A failure leaves no partial output.
void quantize(const char * input, const char * output, const char * type_name);

}  // namespace lmrs_rwkv
