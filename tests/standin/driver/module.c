/* Compiles kernels' sources for the host, through a cache that is keyed by their content. */
#include "tests/standin/driver/module.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xxhash.h>

#include "runtime/base/file.h"
#include "runtime/base/parallel.h"
#include "tests/standin/driver/settings.h"

#define INCLUDE_LINE "\n#include \""

/* See twins/entry.cuh for what the sanitizers do here. */
#define COMPILE_OPTIONS                                                                            \
    "-std=c++20", "-O1", "-g1", "-w", "-pipe", "-march=native", "-fPIC", "-shared", "-nostdlib",   \
        "-fvisibility=hidden", "-fno-exceptions", "-fno-strict-aliasing", "-fno-math-errno",       \
        "-fsanitize=thread,alignment,shift-exponent,integer-divide-by-zero",                       \
        "--param=tsan-instrument-func-entry-exit=0", "-Wl,--no-undefined"

typedef struct {
    char text[PATH_MAX];
} path_text;

static path_text twin_path(const char *name)
{
    path_text path;
    snprintf(path.text, sizeof path.text, "%s/%s", settings.twins, name);
    return path;
}

static bool run_program(const char *const *words)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    pid_t child = 0;
    int status = 0;
    bool ran = posix_spawnp(&child, words[0], &actions, NULL, (char *const *)words, environ) == 0 &&
               waitpid(child, &status, 0) == child;
    posix_spawn_file_actions_destroy(&actions);
    return ran && status == 0;
}

/* Folds in a file and those that it includes, found as the compiler will find them. */
static uint64_t hash_source(const char *path, uint64_t hash)
{
    moec_bytes content = {0};
    moec_error ignored;
    bytes_append_text(&content, "\n");
    if (file_read(path, &content, &ignored) == MOEC_OK)
        hash = XXH3_64bits_withSeed(content.data, content.size, hash);
    for (const char *at = bytes_text(&content); (at = strstr(at, INCLUDE_LINE));) {
        at += strlen(INCLUDE_LINE);
        int length = (int)strcspn(at, "\"");
        char included[PATH_MAX];
        snprintf(included, sizeof included, "%s/%.*s", settings.twins, length, at);
        if (access(included, R_OK) != 0)
            snprintf(included, sizeof included, "%s/include/%.*s", settings.dump, length, at);
        hash = hash_source(included, hash);
    }
    bytes_free(&content);
    return hash;
}

static void name_library(standin_module *module)
{
    static const char *const options[] = {STANDIN_COMPILER, COMPILE_OPTIONS};
    uint64_t hash = settings.capability;
    for (size_t i = 0; i < MOEC_COUNT(options); i++)
        hash = XXH3_64bits_withSeed(options[i], strlen(options[i]), hash);
    hash = hash_source(twin_path("prelude.cuh").text, hash);
    hash = hash_source(twin_path("entry.cuh").text, hash);
    hash = hash_source(module->source_path, hash);
    snprintf(module->library_path, sizeof module->library_path, "%s/%016" PRIx64 ".so",
             settings.cache, hash);
}

static moec_status compile(const standin_module *module, int worker, moec_error *err)
{
    char architecture[64];
    char symbol[sizeof module->symbol + 32];
    char include[PATH_MAX];
    char unfinished[PATH_MAX + 32];
    snprintf(architecture, sizeof architecture, "-D__CUDA_ARCH__=%" PRIu64 "0",
             settings.capability);
    snprintf(symbol, sizeof symbol, "-DSTANDIN_SYMBOL=%s", module->symbol);
    snprintf(include, sizeof include, "-I%s/include", settings.dump);
    snprintf(unfinished, sizeof unfinished, "%s.%d.%d", module->library_path, getpid(), worker);
    path_text prelude = twin_path("prelude.cuh");
    path_text entry = twin_path("entry.cuh");
    /* clang-format off */
    const char *const words[] = {
        STANDIN_COMPILER, COMPILE_OPTIONS, architecture, symbol, "-I", settings.twins, include,
        "-include", prelude.text, "-include", module->source_path, "-xc++", entry.text,
        "-o", unfinished, "-lm", "-lc", "-lgcc", NULL};
    /* clang-format on */
    if (!run_program(words) || rename(unfinished, module->library_path) != 0)
        return moec_fail(err, MOEC_INTERNAL, "%s does not compile for the host",
                         module->source_path);
    return MOEC_OK;
}

/* Ranks want the same kernels at the same moment, and one of them compiling each is enough. */
static moec_status compile_job(void *context, size_t index, int worker, moec_error *err)
{
    const standin_module *module = ((standin_module **)context)[index];
    char lock_path[PATH_MAX + 8];
    snprintf(lock_path, sizeof lock_path, "%s.lock", module->library_path);
    MOEC_TRY(file_make_folders(settings.cache, err));
    int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0)
        return compile(module, worker, err);
    flock(lock, LOCK_EX);
    moec_status status =
        access(module->library_path, R_OK) == 0 ? MOEC_OK : compile(module, worker, err);
    close(lock);
    return status;
}

static bool compile_missing(standin_module *const *modules, size_t count)
{
    standin_module **missing = must_have(calloc(count + 1, sizeof(standin_module *)));
    size_t missing_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (modules[i]->library_path[0] != '\0')
            continue;
        name_library(modules[i]);
        if (access(modules[i]->library_path, R_OK) != 0)
            missing[missing_count++] = modules[i];
    }
    moec_error err;
    moec_status status =
        parallel_run(compile_job, missing, missing_count, parallel_processor_count(), &err);
    if (status != MOEC_OK)
        report("%s", err.message);
    free(missing);
    return status == MOEC_OK;
}

static bool load_library(standin_module *module)
{
    module->library = dlopen(module->library_path, RTLD_NOW | RTLD_LOCAL);
    module->exports = module->library ? dlsym(module->library, "standin_kernel") : NULL;
    if (!module->exports) {
        report("%s: %s", module->name, dlerror());
        return false;
    }
    if (module->exports->argument_bytes != module->argument_bytes) {
        report("%s takes %u bytes of arguments on the device, but %lu on the host", module->name,
               module->argument_bytes, module->exports->argument_bytes);
        return false;
    }
    return true;
}

bool modules_prepare(standin_module *const *modules, size_t count)
{
    bool ready = compile_missing(modules, count);
    for (size_t i = 0; ready && i < count; i++)
        ready = modules[i]->library || load_library(modules[i]);
    return ready;
}

void module_close(standin_module *module)
{
    if (module->library)
        dlclose(module->library);
}

void module_print_source_lines(const standin_module *module, const void *site)
{
    char offset[32];
    /* A return address lies just past its call. */
    snprintf(offset, sizeof offset, "%tx", (const char *)site - module->exports->image - 1);
    const char *const words[] = {"addr2line", "-Cfips", "-e", module->library_path, offset, NULL};
    run_program(words);
}
