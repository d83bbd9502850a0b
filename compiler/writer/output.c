/* Where the file system allows it the file has no name at all while it is written, so that not even
 * SIGKILL leaves anything behind. */
#include "compiler/writer/output.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "runtime/base/file.h"
#include "runtime/base/units.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* Linux 5.14; an older kernel refuses it. */
#endif

typedef struct {
    char text[32];
} descriptor_path;

static descriptor_path path_of(int descriptor)
{
    descriptor_path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", descriptor);
    return path;
}

static moec_status cannot_write(const output_file *file, const char *reason, moec_error *err)
{
    return moec_fail(err, MOEC_IO, "cannot write %s: %s", file->path, reason);
}

static bool looks_like_checkpoint_file(const char *path)
{
    static const char *const endings[] = {".safetensors", ".json", ".jinja"};
    const char *ending = strrchr(path, '.');
    for (size_t i = 0; ending && i < MOEC_COUNT(endings); i++)
        if (strcmp(ending, endings[i]) == 0)
            return true;
    return false;
}

static moec_status find_final_path(output_file *file, moec_error *err)
{
    struct stat facts;
    if (stat(file->path, &facts) != 0) {
        if (errno != ENOENT)
            return cannot_write(file, strerror(errno), err);
        snprintf(file->final_path, sizeof file->final_path, "%s", file->path);
        return MOEC_OK;
    }
    if (S_ISDIR(facts.st_mode))
        return cannot_write(file, "it is a folder; name a file in it", err);
    if (!S_ISREG(facts.st_mode))
        return cannot_write(file, "it is not a regular file", err);
    if (looks_like_checkpoint_file(file->path))
        return cannot_write(file, "it exists and is named like a checkpoint's file", err);
    if (!realpath(file->path, file->final_path))
        return cannot_write(file, strerror(errno), err);
    return MOEC_OK;
}

static void find_folder(output_file *file)
{
    const char *slash = strrchr(file->final_path, '/');
    if (slash)
        memcpy(file->folder, file->final_path, (size_t)(slash - file->final_path) + 1);
    else
        memcpy(file->folder, "./", 2);
    /* Containers that share a folder may share process ids too. */
    snprintf(file->partial_path, sizeof file->partial_path, "%s.moec-%d-%.0f.partial", file->folder,
             getpid(), monotonic_seconds() * 1e6);
}

/* Giving the file a name later takes /proc. */
static int open_unnamed(const char *folder)
{
    int descriptor = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
    if (descriptor < 0 || access(path_of(descriptor).text, F_OK) == 0)
        return descriptor;
    close(descriptor);
    return -1;
}

moec_status output_open(const char *path, output_file *out_file, moec_error *err)
{
    *out_file = (output_file){.path = path, .descriptor = -1};
    MOEC_TRY(find_final_path(out_file, err));
    find_folder(out_file);
    out_file->descriptor = open_unnamed(out_file->folder);
    if (out_file->descriptor >= 0)
        return MOEC_OK;
    out_file->descriptor =
        open(out_file->partial_path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (out_file->descriptor < 0)
        return cannot_write(out_file,
                            errno == ENOENT ? "its folder does not exist" : strerror(errno), err);
    out_file->has_partial_name = true;
    return MOEC_OK;
}

moec_status output_expect(output_file *file, uint64_t size, moec_error *err)
{
    if (ftruncate(file->descriptor, (off_t)size) != 0)
        return moec_fail(err, MOEC_IO, "cannot write %s, of %s: %s", file->path,
                         size_in_words(size).text, strerror(errno));
    /* tmpfs lets only one thread at a time into write(), but any number into a mapping. */
    struct statfs volume;
    if (fstatfs(file->descriptor, &volume) != 0 || volume.f_type != TMPFS_MAGIC)
        return MOEC_OK;
    void *mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file->descriptor, 0);
    if (mapping != MAP_FAILED) {
        file->mapping = mapping;
        file->mapped_bytes = size;
    }
    return MOEC_OK;
}

static bool write_through_mapping(const output_file *file, uint64_t offset, const void *data,
                                  size_t size)
{
    if (!file->mapping || offset + size > file->mapped_bytes)
        return false;
    size_t lead = offset % (size_t)sysconf(_SC_PAGESIZE);
    char *pages = file->mapping + offset - lead;
    /* On a full file system this fails, where touching the pages would raise SIGBUS. */
    bool has_pages = madvise(pages, lead + size, MADV_POPULATE_WRITE) == 0;
    if (has_pages)
        memcpy(pages + lead, data, size);
    madvise(pages, lead + size, MADV_DONTNEED); /* They stay in the file, and leave our memory. */
    return has_pages;
}

moec_status output_write_at(const output_file *file, uint64_t offset, const void *data, size_t size,
                            moec_error *err)
{
    if (write_through_mapping(file, offset, data, size))
        return MOEC_OK;
    return file_write_at(file->descriptor, file->path, offset, data, size, err);
}

moec_status output_commit(output_file *file, moec_error *err)
{
    /* Otherwise a crash could leave the name on a file whose data never reached the disk. */
    if (fdatasync(file->descriptor) != 0 && errno != EINVAL)
        return cannot_write(file, strerror(errno), err);
    /* A link cannot replace a file, so the way leads over the partial name. */
    if (!file->has_partial_name && linkat(AT_FDCWD, path_of(file->descriptor).text, AT_FDCWD,
                                          file->partial_path, AT_SYMLINK_FOLLOW) != 0)
        return cannot_write(file, strerror(errno), err);
    file->has_partial_name = true;
    if (rename(file->partial_path, file->final_path) != 0)
        return cannot_write(file, strerror(errno), err);
    file->has_partial_name = false;
    return MOEC_OK;
}

void output_close(output_file *file)
{
    if (file->mapping)
        munmap(file->mapping, file->mapped_bytes);
    if (file->descriptor >= 0)
        close(file->descriptor);
    if (file->has_partial_name)
        unlink(file->partial_path);
    *file = (output_file){.descriptor = -1};
}
