#include "tests/families/scratch.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/file.h"

static char folder[PATH_MAX / 2];

int scratch_create(void **state)
{
    (void)state;
    const char *root = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/moec-families-XXXXXX", root ? root : "/tmp");
    return mkdtemp(folder) ? 0 : -1;
}

int scratch_remove(void **state)
{
    (void)state;
    DIR *listing = opendir(folder);
    if (!listing)
        return -1;
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing))
        unlinkat(dirfd(listing), entry->d_name, 0);
    closedir(listing);
    return rmdir(folder);
}

const char *scratch_folder(void)
{
    return folder;
}

void scratch_write(const char *name, const void *data, size_t size)
{
    char path[PATH_MAX];
    moec_error err;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    assert_int_equal(file_write(path, data, size, &err), MOEC_OK);
}

void scratch_write_json(const char *name, const char *text)
{
    moec_bytes json = {0};
    for (const char *at = text; *at; at++)
        bytes_append(&json, *at == '\'' ? "\"" : at, 1);
    scratch_write(name, json.data, json.size);
    bytes_free(&json);
}

void assert_mentions(const char *message, const char *words)
{
    if (!strstr(message, words))
        fail_msg("\"%s\" does not mention \"%s\"", message, words);
}
