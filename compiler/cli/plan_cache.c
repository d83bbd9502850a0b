#include "compiler/cli/plan_cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "compiler/cli/folders.h"
#include "compiler/cli/report.h"
#include "compiler/hub/names.h"
#include "compiler/nvrtc/cache.h"
#include "runtime/base/file.h"
#include "runtime/base/json.h"

#define ABOUT_NAME "about.json"

enum {
    LOCK_POLL_MS = 100
};

moec_status plan_cache_name_model(const char *given, moec_arena *arena, const char **out_model,
                                  moec_error *err)
{
    struct stat facts;
    char resolved[PATH_MAX];
    if (stat(given, &facts) == 0 && S_ISDIR(facts.st_mode) && realpath(given, resolved)) {
        *out_model = arena_format(arena, "%s", resolved);
    } else {
        const char *revision = NULL;
        MOEC_TRY(hub_parse_name(given, arena, out_model, &revision, err));
        if (strcmp(revision, "main") != 0)
            *out_model = arena_format(arena, "%s@%s", *out_model, revision);
    }
    return *out_model ? MOEC_OK : moec_out_of_memory(err);
}

static moec_status find_root(moec_arena *arena, const char **out_root, moec_error *err)
{
    moec_bytes path = {0};
    bool found = cache_append_folder(&path, "plans");
    *out_root = arena_format(arena, "%s", bytes_text(&path));
    bytes_free(&path);
    if (!found)
        return moec_fail(err, MOEC_NOT_FOUND, "there is no folder for plans: set MOEC_CACHE");
    return *out_root ? MOEC_OK : moec_out_of_memory(err);
}

/* The version would not do: a build in between may have corrected a wrong result. */
static moec_status hash_this_program(uint64_t *out_hash, moec_error *err)
{
    moec_bytes program = {0};
    moec_status status = file_read("/proc/self/exe", &program, err);
    *out_hash = XXH3_64bits(program.data, program.size);
    bytes_free(&program);
    return status;
}

moec_status plan_cache_locate(cache_entry *entry, moec_arena *arena, moec_error *err)
{
    const char *root = NULL;
    uint64_t stamp = 0;
    MOEC_TRY(find_root(arena, &root, err));
    MOEC_TRY(hash_this_program(&stamp, err));
    if (entry->model[0] == '/')
        stamp += folder_stamp(entry->model);
    const char *draft = entry->draft ? entry->draft : "";
    if (draft[0] == '/')
        stamp += folder_stamp(draft);
    const char *key =
        arena_format(arena, "%s\n%s\n%s\n%d\n%u\n%s", entry->model, draft, entry->target,
                     entry->multiprocessors, entry->driver_major, entry->options);
    if (!key)
        return moec_out_of_memory(err);
    entry->folder = arena_format(arena, "%s/%016" PRIx64, root, XXH3_64bits(key, strlen(key)));
    if (!entry->folder)
        return moec_out_of_memory(err);
    entry->plan = arena_format(arena, "%s/%016" PRIx64 ".plan", entry->folder, stamp);
    return entry->plan ? MOEC_OK : moec_out_of_memory(err);
}

static moec_status write_about(const cache_entry *entry, moec_error *err)
{
    cJSON *about = cJSON_CreateObject();
    moec_bytes text = {0};
    text.failed = !cJSON_AddStringToObject(about, "model", entry->model) ||
                  !cJSON_AddStringToObject(about, "target", entry->target) ||
                  !cJSON_AddStringToObject(about, "options", entry->options);
    json_print(about, &text);
    cJSON_Delete(about);
    char path[PATH_MAX + 1];
    snprintf(path, sizeof path, "%s/" ABOUT_NAME, entry->folder);
    moec_status status = bytes_check(&text, err);
    if (status == MOEC_OK)
        status = file_write(path, text.data, text.size, err);
    bytes_free(&text);
    return status;
}

/* -1 while another process has it. A file system without locks lets everyone in, which wastes work
 * and does no harm, since a plan gets its name only when it is whole. */
static moec_status try_lock(const char *folder, int *out_lock, moec_error *err)
{
    *out_lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (*out_lock < 0 && errno != ENOENT)
        return moec_fail(err, MOEC_IO, "%s: %s", folder, strerror(errno));
    if (*out_lock >= 0 && flock(*out_lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        close(*out_lock);
        *out_lock = -1;
    }
    return MOEC_OK;
}

moec_status plan_cache_lock(const cache_entry *entry, const atomic_bool *interrupted, int *out_lock,
                            moec_error *err)
{
    for (bool is_first_try = true;; is_first_try = false) {
        MOEC_TRY(file_make_folders(entry->folder, err));
        MOEC_TRY(try_lock(entry->folder, out_lock, err));
        if (*out_lock >= 0)
            break;
        if (is_first_try)
            report("Waiting for another moec, which is compiling %s", entry->model);
        if (atomic_load(interrupted))
            return moec_fail(err, MOEC_INTERRUPTED, "interrupted");
        poll(NULL, 0, LOCK_POLL_MS);
    }
    moec_status status = write_about(entry, err);
    if (status != MOEC_OK)
        close(*out_lock);
    return status;
}

static int is_plan(const struct dirent *file)
{
    return fnmatch("*.plan", file->d_name, 0) == 0;
}

static int is_visible(const struct dirent *file)
{
    return file->d_name[0] != '.';
}

typedef struct {
    struct dirent **files;
    int count;
} listing;

/* Empty if the folder cannot be read. */
static listing list_folder(const char *folder, int (*is_wanted)(const struct dirent *))
{
    listing found = {0};
    found.count = scandir(folder, &found.files, is_wanted, alphasort);
    return found.count < 0 ? (listing){0} : found;
}

static void free_listing(listing found)
{
    for (int index = 0; index < found.count; index++)
        free(found.files[index]);
    free(found.files);
}

void plan_cache_unlock(const cache_entry *entry, int lock)
{
    listing plans = list_folder(entry->folder, is_plan);
    bool has_new_plan = access(entry->plan, F_OK) == 0;
    for (int index = 0; has_new_plan && index < plans.count; index++) {
        if (strcmp(plans.files[index]->d_name, basename(entry->plan)) != 0)
            unlinkat(lock, plans.files[index]->d_name, 0);
    }
    if (plans.count == 0) {
        unlinkat(lock, ABOUT_NAME, 0);
        rmdir(entry->folder);
    }
    free_listing(plans);
    close(lock);
}

static const char *copy_member(const cJSON *about, const char *key, moec_arena *arena)
{
    const char *text = cJSON_GetStringValue(json_member(about, key));
    return text ? arena_format(arena, "%s", text) : NULL;
}

/* False for a folder that holds no whole entry. */
static bool read_entry(const char *folder, moec_arena *arena, cache_entry *out_entry)
{
    const char *path = arena_format(arena, "%s/" ABOUT_NAME, folder);
    cJSON *about = NULL;
    moec_error unused;
    if (!path || json_read_file(path, &about, &unused) != MOEC_OK)
        return false;
    listing plans = list_folder(folder, is_plan);
    *out_entry = (cache_entry){
        .model = copy_member(about, "model", arena),
        .target = copy_member(about, "target", arena),
        .options = copy_member(about, "options", arena),
        .folder = folder,
        .plan = plans.count ? arena_format(arena, "%s/%s", folder, plans.files[0]->d_name) : NULL,
    };
    free_listing(plans);
    cJSON_Delete(about);
    return out_entry->model && out_entry->target && out_entry->options && out_entry->plan;
}

static int compare_models(const void *left, const void *right)
{
    return strcmp(((const cache_entry *)left)->model, ((const cache_entry *)right)->model);
}

moec_status plan_cache_list(moec_arena *arena, cache_entry **out_entries, size_t *out_count,
                            moec_error *err)
{
    const char *root = NULL;
    MOEC_TRY(find_root(arena, &root, err));
    listing folders = list_folder(root, is_visible);
    cache_entry *entries = arena_allocate(arena, (folders.count + 1) * sizeof *entries);
    size_t count = 0;
    for (int index = 0; entries && index < folders.count; index++) {
        const char *folder = arena_format(arena, "%s/%s", root, folders.files[index]->d_name);
        count += folder && read_entry(folder, arena, &entries[count]);
    }
    free_listing(folders);
    if (!entries)
        return moec_out_of_memory(err);
    qsort(entries, count, sizeof *entries, compare_models);
    *out_entries = entries;
    *out_count = count;
    return MOEC_OK;
}

moec_status plan_cache_remove(const cache_entry *entry, moec_error *err)
{
    int lock = -1;
    MOEC_TRY(try_lock(entry->folder, &lock, err));
    if (lock < 0)
        return moec_fail(err, MOEC_IO, "another moec is compiling %s", entry->model);
    moec_status status = folder_remove(entry->folder, err);
    close(lock);
    return status;
}
