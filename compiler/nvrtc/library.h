/* The functions of an open NVRTC. */
#ifndef MOEC_NVRTC_LIBRARY_H
#define MOEC_NVRTC_LIBRARY_H

#include "compiler/nvrtc/kernels.h"

typedef struct nvrtc_program *nvrtc_program;

/* Each returns 0 for success. */
#define NVRTC_FUNCTIONS(X)                                                                         \
    X(Version, int *major, int *minor)                                                             \
    X(CreateProgram, nvrtc_program *program, const char *source, const char *name,                 \
      int header_count, const char *const *headers, const char *const *header_names)               \
    X(DestroyProgram, nvrtc_program *program)                                                      \
    X(CompileProgram, nvrtc_program program, int option_count, const char *const *options)         \
    X(GetProgramLogSize, nvrtc_program program, size_t *size)                                      \
    X(GetProgramLog, nvrtc_program program, char *log)                                             \
    X(GetCUBINSize, nvrtc_program program, size_t *size)                                           \
    X(GetCUBIN, nvrtc_program program, char *cubin)

struct nvrtc_library {
    void *handle;
    uint32_t version;
    uint64_t file_bytes; /* Tells apart patch releases, which report the same version. */
#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
    NVRTC_FUNCTIONS(DECLARE)
#undef DECLARE
};

#endif
