// Makes the TRY macros define the functions that they otherwise declare.

#include "barrier.h"

#define BARRIER_BODY(statement)    \
    {                              \
        try {                      \
            statement;             \
            return true;           \
        } catch (...) {            \
            lmrs_keep_exception(); \
            return false;          \
        }                          \
    }

#undef TRY
#undef TRY_VOID
#undef TRY_ASSERTS
#define TRY(type, name, parameters, arguments) \
    bool lmrs_try_##name(type * result, BARRIER_SPREAD parameters) BARRIER_BODY(*result = name arguments)
#define TRY_VOID(name, parameters, arguments) bool lmrs_try_##name parameters BARRIER_BODY(name arguments)
#define TRY_ASSERTS(type, name, parameters, arguments)             \
    bool lmrs_try_##name(type * result, BARRIER_SPREAD parameters) \
        BARRIER_BODY(lmrs_throwing_asserts scope; *result = name arguments)
