#include "compiler/hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "runtime/base/file.h"

MOEC_PRINTF(1) static cache_path path_of(const char *format, ...)
{
    cache_path path;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    return path;
}

static moec_status make_parent(const char *path, moec_error *err)
{
    return file_make_folders(path_of("%.*s", (int)(strrchr(path, '/') - path), path).text, err);
}

bool is_hex_digits(const char *text, size_t count)
{
    return strlen(text) == count && strspn(text, "0123456789abcdef") == count;
}

moec_status cache_locate(const char *root, const char *id, moec_arena *arena,
                         model_cache *out_cache, moec_error *err)
{
    int owner_length = (int)strcspn(id, "/");
    cache_path name = path_of("models--%.*s--%s", owner_length, id, id + owner_length + 1);
    *out_cache = (model_cache){
        .folder = arena_format(arena, "%s/%s", root, name.text),
        .lock_folder = arena_format(arena, "%s/.locks/%s", root, name.text),
    };
    return out_cache->folder && out_cache->lock_folder ? MOEC_OK : moec_out_of_memory(err);
}

bool cache_find_commit(model_cache *cache, const char *revision)
{
    moec_bytes ref = {0};
    moec_error no_ref;
    const char *commit = revision;
    if (!is_hex_digits(revision, COMMIT_DIGITS) &&
        file_read(path_of("%s/refs/%s", cache->folder, revision).text, &ref, &no_ref) == MOEC_OK) {
        bytes_truncate(&ref, strcspn(bytes_text(&ref), " \r\n"));
        commit = bytes_text(&ref);
    }
    bool found = is_hex_digits(commit, COMMIT_DIGITS);
    if (found)
        memcpy(cache->commit, commit, sizeof cache->commit);
    bytes_free(&ref);
    return found;
}

cache_path cache_file_path(const model_cache *cache, const char *name)
{
    return path_of("%s/snapshots/%s/%s", cache->folder, cache->commit, name);
}

cache_path cache_blob_path(const model_cache *cache, const char *etag, const char *suffix)
{
    return path_of("%s/blobs/%s%s", cache->folder, etag, suffix);
}

static cache_path absence_path(const model_cache *cache, const char *name)
{
    return path_of("%s/.no_exist/%s/%s", cache->folder, cache->commit, name);
}

bool cache_has(const model_cache *cache, const char *name)
{
    return access(cache_file_path(cache, name).text, F_OK) == 0;
}

bool cache_knows_absent(const model_cache *cache, const char *name)
{
    return access(absence_path(cache, name).text, F_OK) == 0;
}

static bool try_to_write(const char *path, const char *text)
{
    moec_error ignored;
    return make_parent(path, &ignored) == MOEC_OK &&
           file_write(path, text, strlen(text), &ignored) == MOEC_OK;
}

void cache_record_commit(const model_cache *cache, const char *revision)
{
    model_cache recorded = *cache;
    if (!cache_find_commit(&recorded, revision) || strcmp(recorded.commit, cache->commit) != 0)
        try_to_write(path_of("%s/refs/%s", cache->folder, revision).text, cache->commit);
}

void cache_record_absent(const model_cache *cache, const char *name)
{
    try_to_write(absence_path(cache, name).text, "");
}

uint64_t cache_free_bytes(const model_cache *cache)
{
    struct statvfs disk;
    if (statvfs(cache->folder, &disk) != 0 || disk.f_blocks == 0)
        return UINT64_MAX;
    return (uint64_t)disk.f_bavail * disk.f_frsize;
}

moec_status cache_open_lock(const model_cache *cache, const char *etag, int *out_descriptor,
                            moec_error *err)
{
    MOEC_TRY(make_parent(cache_blob_path(cache, etag, "").text, err));
    MOEC_TRY(file_make_folders(cache->lock_folder, err));
    cache_path path = path_of("%s/%s.lock", cache->lock_folder, etag);
    *out_descriptor = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (*out_descriptor < 0)
        return moec_fail(err, MOEC_IO, "%s: %s", path.text, strerror(errno));
    return MOEC_OK;
}

moec_status cache_link(const model_cache *cache, const char *name, const char *etag,
                       moec_error *err)
{
    cache_path link = cache_file_path(cache, name);
    MOEC_TRY(make_parent(link.text, err));
    cache_path target = path_of("../../blobs/%s", etag);
    for (const char *slash = strchr(name, '/'); slash; slash = strchr(slash + 1, '/'))
        target = path_of("../%s", target.text);
    unlink(link.text); /* It may point to a blob that was deleted. */
    if (symlink(target.text, link.text) == 0)
        return MOEC_OK;
    /* On a file system without links, the snapshot holds the file itself. */
    bool no_links = errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS;
    if (no_links && rename(cache_blob_path(cache, etag, "").text, link.text) == 0)
        return MOEC_OK;
    return moec_fail(err, MOEC_IO, "%s: %s", link.text, strerror(errno));
}
