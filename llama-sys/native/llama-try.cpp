#include "barrier-define.h"
#include "llama-try.h"
