#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "compiler/nvrtc/cache.h"
#include "compiler/nvrtc/cubin.h"
#include "compiler/nvrtc/embedded.h"
#include "compiler/nvrtc/library.h"
#include "runtime/base/file.h"
#include "runtime/base/parallel.h"

enum {
    MAX_THREADS = 1024,
    MAX_REGISTERS = 65536,
};

typedef struct {
    const nvrtc_library *library;
    moec_module *module;
    const atomic_bool *interrupted;
    char architecture[48];
    const char *options[5];
    int option_count;
    uint64_t templates_hash;
} compilation;

static moec_bytes read_log(const nvrtc_library *library, nvrtc_program program)
{
    moec_bytes log = {0};
    size_t size = 0;
    if (library->GetProgramLogSize(program, &size) == 0 && bytes_extend(&log, size))
        library->GetProgramLog(program, log.data);
    return log;
}

/* From a line such as "(C7510) Potential Performance Loss: wgmma.mma_async instructions are
 * serialized due to ...". */
static uint32_t find_serialisation(const char *log)
{
    const char *remark = strstr(log, "instructions are serialized");
    while (remark && remark > log && strncmp(remark, "(C", 2) != 0)
        remark--;
    return remark ? (uint32_t)strtoul(remark + 2, NULL, 10) : 0;
}

static moec_status run_nvrtc(const compilation *work, module_kernel *kernel, moec_error *err)
{
    const nvrtc_library *library = work->library;
    nvrtc_program program = NULL;
    if (library->CreateProgram(&program, kernel->source, "kernel.cu", embedded_count,
                               embedded_texts, embedded_names) != 0)
        return moec_out_of_memory(err);
    size_t size = 0;
    moec_status status = MOEC_OK;
    bool compiled = library->CompileProgram(program, work->option_count, work->options) == 0;
    moec_bytes log = read_log(library, program);
    kernel->serialisation = find_serialisation(bytes_text(&log));
    if (!compiled || library->GetCUBINSize(program, &size) != 0)
        status = moec_fail(err, MOEC_UNSUPPORTED, "NVRTC cannot compile kernel %s: %s",
                           kernel->name, bytes_text(&log));
    else if (log.failed || !bytes_extend(&kernel->cubin, size) ||
             library->GetCUBIN(program, kernel->cubin.data) != 0)
        status = moec_out_of_memory(err);
    bytes_free(&log);
    library->DestroyProgram(&program);
    return status;
}

/* See copy_async in templates/ptx/copy.cuh. */
static moec_status compile_soundly(const compilation *work, module_kernel *kernel, moec_error *err)
{
    MOEC_TRY(run_nvrtc(work, kernel, err));
    if (work->module->options.target->capability != 90 || !cubin_has_broken_copy(&kernel->cubin))
        return MOEC_OK;
    compilation plainer = *work;
    plainer.options[plainer.option_count++] = "--define-macro=NO_CACHE_HINTS";
    bytes_free(&kernel->cubin);
    return run_nvrtc(&plainer, kernel, err);
}

static moec_status find_or_compile(const compilation *work, module_kernel *kernel, moec_error *err)
{
    moec_bytes key = {0};
    bytes_format(&key, "%u %" PRIu64 " %" PRIx64, work->library->version, work->library->file_bytes,
                 work->templates_hash);
    for (int i = 0; i < work->option_count; i++)
        bytes_format(&key, " %s", work->options[i]);
    bytes_format(&key, "\n%s", kernel->source);
    moec_status status = MOEC_OK;
    if (!kernel_cache_find(&key, kernel)) {
        status = compile_soundly(work, kernel, err);
        if (status == MOEC_OK)
            kernel_cache_keep(&key, kernel);
    }
    bytes_free(&key);
    return status;
}

static moec_status compile_one(void *context, size_t index, int worker, moec_error *err)
{
    (void)worker;
    const compilation *work = context;
    const moec_target *target = work->module->options.target;
    module_kernel *kernel = &work->module->kernels.items[index];
    if (work->interrupted && *work->interrupted)
        return moec_fail(err, MOEC_INTERRUPTED, "interrupted");
    MOEC_TRY(find_or_compile(work, kernel, err));
    MOEC_TRY(cubin_read_resources(kernel, err));
    if (kernel->threads > MAX_THREADS || kernel->threads * kernel->registers > MAX_REGISTERS)
        return moec_fail(err, MOEC_UNSUPPORTED,
                         "kernel %s has %u threads of %u registers; a block may have %d threads "
                         "and %d registers",
                         kernel->name, kernel->threads, kernel->registers, MAX_THREADS,
                         MAX_REGISTERS);
    if (kernel->shared_bytes > target->shared_bytes)
        return moec_fail(err, MOEC_UNSUPPORTED,
                         "kernel %s needs %u bytes of shared memory, and %s has %u", kernel->name,
                         kernel->shared_bytes, target->name, target->shared_bytes);
    return MOEC_OK;
}

/* `path` is NULL when memory ran out. */
static moec_status dump_text(char *path, const char *text, moec_error *err)
{
    if (!path)
        return moec_out_of_memory(err);
    char *last_slash = strrchr(path, '/');
    *last_slash = '\0';
    MOEC_TRY(file_make_folders(path, err));
    *last_slash = '/';
    return file_write(path, text, strlen(text), err);
}

static moec_status dump_sources(moec_module *module, moec_error *err)
{
    const char *folder = module->options.dump_folder;
    moec_arena *arena = &module->graph.arena;
    for (int i = 0; i < embedded_count; i++)
        MOEC_TRY(dump_text(arena_format(arena, "%s/include/%s", folder, embedded_names[i]),
                           embedded_texts[i], err));
    for (size_t i = 0; i < module->kernels.count; i++) {
        const module_kernel *kernel = &module->kernels.items[i];
        uint64_t hash = XXH3_64bits(kernel->cubin.data, kernel->cubin.size);
        char *path =
            arena_format(arena, "%s/kernels/%s-%016" PRIx64 ".cu", folder, kernel->name, hash);
        MOEC_TRY(dump_text(path, kernel->source, err));
    }
    return MOEC_OK;
}

moec_status compile_kernels(const nvrtc_library *library, moec_module *module,
                            const atomic_bool *interrupted, moec_error *err)
{
    compilation work = {library, module, interrupted};
    snprintf(work.architecture, sizeof work.architecture, "--gpu-architecture=%s",
             module->options.target->architecture);
    work.options[work.option_count++] = work.architecture;
    work.options[work.option_count++] = "--std=c++17";
    /* Only then does the assembler say when it serialises wgmma. */
    work.options[work.option_count++] = "--ptxas-options=--verbose";
    /* From 12.9 NVRTC starts the driver for a cache of its own, which ours makes needless. */
    if (library->version >= 12090)
        work.options[work.option_count++] = "--no-cache";
    for (int i = 0; i < embedded_count; i++)
        work.templates_hash =
            XXH3_64bits_withSeed(embedded_texts[i], strlen(embedded_texts[i]), work.templates_hash);
    MOEC_TRY(
        parallel_run(compile_one, &work, module->kernels.count, parallel_processor_count(), err));
    return module->options.dump_folder ? dump_sources(module, err) : MOEC_OK;
}
