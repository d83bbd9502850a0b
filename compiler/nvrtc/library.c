/* Finds and opens NVRTC. */
#include "compiler/nvrtc/library.h"

#include <dlfcn.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct {
    const moec_target *target;
    uint32_t driver_version;
    nvrtc_library best; /* No handle while nothing was found. */
} nvrtc_search;

static moec_status load(const char *path, nvrtc_library *out, moec_error *err)
{
    *out = (nvrtc_library){.handle = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)};
    if (!out->handle)
        return moec_fail(err, MOEC_NOT_FOUND, "cannot open NVRTC: %s", dlerror());
    bool complete = true;
#define RESOLVE(name, ...)                                                                         \
    *(void **)&out->name = dlsym(out->handle, "nvrtc" #name);                                      \
    complete = complete && out->name;
    NVRTC_FUNCTIONS(RESOLVE)
#undef RESOLVE
    int major = 0;
    int minor = 0;
    if (!complete || out->Version(&major, &minor) != 0) {
        dlclose(out->handle);
        out->handle = NULL;
        return moec_fail(err, MOEC_NOT_FOUND, "%s is not an NVRTC library", path);
    }
    out->version = (uint32_t)(major * 1000 + minor * 10);
    return MOEC_OK;
}

/* Beyond new enough for the target, 2; also old enough for the driver, 3. */
static int merit(const nvrtc_search *search, const nvrtc_library *library)
{
    if (!library->handle)
        return 0;
    if (library->version < search->target->oldest_nvrtc)
        return 1;
    return search->driver_version && nvrtc_oldest_driver(library) > search->driver_version ? 2 : 3;
}

static void consider(nvrtc_search *search, const char *path)
{
    nvrtc_library library;
    moec_error ignored;
    if (merit(search, &search->best) == 3 || load(path, &library, &ignored) != MOEC_OK)
        return;
    bool better = merit(search, &library) > merit(search, &search->best);
    void *unwanted = better ? search->best.handle : library.handle;
    if (better)
        search->best = library;
    if (unwanted)
        dlclose(unwanted);
}

static void consider_under(nvrtc_search *search, const char *root, const char *folders)
{
    moec_bytes pattern = {0};
    glob_t found = {0};
    if (!root)
        return;
    bytes_format(&pattern, "%s/%s/libnvrtc.so.1[2-9]", root, folders);
    if (glob(bytes_text(&pattern), GLOB_BRACE, NULL, &found) == 0)
        for (size_t i = found.gl_pathc; i-- > 0;)
            consider(search, found.gl_pathv[i]);
    globfree(&found);
    bytes_free(&pattern);
}

static void search_usual_places(nvrtc_search *search)
{
    static const char toolkit[] = "{lib64,lib}";
    static const char wheels[] = "lib/python3*/{site,dist}-packages/nvidia/*/lib";
    consider_under(search, getenv("CUDA_HOME"), toolkit);
    consider_under(search, getenv("CUDA_PATH"), toolkit);
    consider(search, "libnvrtc.so.13");
    consider(search, "libnvrtc.so.12");
    consider_under(search, "{/usr/local,/opt}/cuda*", toolkit);
    consider_under(search, getenv("CONDA_PREFIX"), toolkit);
    consider_under(search, getenv("CONDA_PREFIX"), wheels);
    consider_under(search, getenv("VIRTUAL_ENV"), wheels);
    consider_under(search, getenv("HOME"), ".local/lib/python3*/site-packages/nvidia/*/lib");
    consider_under(search, "/usr/local", wheels);
}

/* NVRTC opens its built-ins by name, which fails outside the loader's path unless they are open. */
static void prepare(nvrtc_library *library)
{
    struct link_map *map = NULL;
    char path[PATH_MAX];
    struct stat facts;
    if (dlinfo(library->handle, RTLD_DI_LINKMAP, &map) != 0 || !realpath(map->l_name, path))
        return;
    if (stat(path, &facts) == 0)
        library->file_bytes = (uint64_t)facts.st_size;
    moec_bytes builtins = {0};
    bytes_format(&builtins, "%s/libnvrtc-builtins.so.%u.%u", dirname(path), library->version / 1000,
                 library->version % 1000 / 10);
    void *handle = dlopen(bytes_text(&builtins), RTLD_NOW | RTLD_NODELETE);
    if (handle)
        dlclose(handle);
    bytes_free(&builtins);
}

moec_status nvrtc_open(const char *path, const moec_target *target, uint32_t driver_version,
                       nvrtc_library **out_library, moec_error *err)
{
    nvrtc_search search = {target, driver_version};
    if (path)
        MOEC_TRY(load(path, &search.best, err));
    else
        search_usual_places(&search);
    uint32_t found = search.best.version;
    uint32_t needed = target->oldest_nvrtc;
    if (!search.best.handle)
        return moec_fail(
            err, MOEC_NOT_FOUND,
            "target %s needs NVRTC %u.%u or newer and none was found: install the CUDA toolkit or "
            "pip's nvidia-cuda-nvrtc, name libnvrtc.so with --nvrtc, or use --target cpu",
            target->name, needed / 1000, needed % 1000 / 10);
    *out_library = found < needed ? NULL : malloc(sizeof **out_library);
    if (*out_library) {
        prepare(&search.best);
        **out_library = search.best;
        return MOEC_OK;
    }
    dlclose(search.best.handle);
    if (found >= needed)
        return moec_out_of_memory(err);
    return moec_fail(err, MOEC_UNSUPPORTED, "NVRTC is %u.%u, and target %s needs %u.%u or newer",
                     found / 1000, found % 1000 / 10, target->name, needed / 1000,
                     needed % 1000 / 10);
}

void nvrtc_close(nvrtc_library *library)
{
    if (library)
        dlclose(library->handle);
    free(library);
}

uint32_t nvrtc_version(const nvrtc_library *library)
{
    return library->version;
}

/* Cubins load on any driver of the same major version. */
uint32_t nvrtc_oldest_driver(const nvrtc_library *library)
{
    return library->version / 1000 * 1000;
}
