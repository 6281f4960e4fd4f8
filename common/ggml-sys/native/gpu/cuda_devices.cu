#include "ggml-cuda.h"
