// Compiles upstream's ggml-cpu.cpp with a `new` that returns null, as that file expects.
//
// It frees its work buffer before it allocates a larger one, so an exception there leaves a
// dangling pointer behind.

#include <cctype>
#include <new>
#include <string>
#include <vector>

#include "amx/amx.h"
#include "ggml-backend-impl.h"
#include "ggml-impl.h"
#include "repack.h"
#include "traits.h"

#define new new (std::nothrow)

#include "ggml-cpu.cpp"
