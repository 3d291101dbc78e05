#pragma once

#define DATAPARALLEL_PRAGMA(text) _Pragma(#text)

// Unrolls the loop that follows. nvcc hands the pragma to the host's compiler, but warns that it does not know it.
#ifdef __NVCC__
#define DATAPARALLEL_UNROLL(times)                                                                                     \
    _Pragma("nv_diagnostic push") _Pragma("nv_diag_suppress 1675") DATAPARALLEL_PRAGMA(GCC unroll times)               \
        _Pragma("nv_diagnostic pop")
#else
#define DATAPARALLEL_UNROLL(times) DATAPARALLEL_PRAGMA(GCC unroll times)
#endif
