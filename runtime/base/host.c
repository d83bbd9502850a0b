#include "runtime/base/host.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/base/error.h"
#include "runtime/base/numbers.h"

/* The files of a control group's memory controller, in versions 2 and 1. */
typedef struct {
    const char *mount;
    const char *membership; /* In /proc/self/cgroup, what comes before the group's path. */
    const char *limit;
    const char *usage;
    const char *cache_keys[2];
} group_files;

static const group_files group_versions[] = {
    {"/sys/fs/cgroup", "0::", "memory.max", "memory.current", {"active_file ", "inactive_file "}},
    {"/sys/fs/cgroup/memory",
     ":memory:",
     "memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"total_active_file ", "total_inactive_file "}},
};

/* What follows `key` on the first line that has it at the start, or after a number. */
static bool read_field(const char *folder, const char *name, const char *key, char *out_text,
                       size_t capacity)
{
    char path[2 * PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path)
        return false;
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    char line[PATH_MAX];
    bool found = false;
    while (!found && fgets(line, sizeof line, file)) {
        const char *start = key[0] == ':' ? line + strspn(line, "0123456789") : line;
        found = strncmp(start, key, strlen(key)) == 0;
        if (found) {
            const char *text = start + strlen(key);
            text += strspn(text, " \t:");
            snprintf(out_text, capacity, "%.*s", (int)strcspn(text, "\n"), text);
        }
    }
    fclose(file);
    return found;
}

static uint64_t read_number(const char *folder, const char *name, const char *key,
                            uint64_t otherwise)
{
    char text[32];
    if (!read_field(folder, name, key, text, sizeof text))
        return otherwise;
    char *end = NULL;
    uint64_t number = strtoull(text, &end, 10);
    return end == text ? otherwise : number;
}

/* Cached files count as used, but give way. */
static uint64_t room_in_group(const char *folder, const group_files *files)
{
    uint64_t limit = read_number(folder, files->limit, "", UINT64_MAX);
    uint64_t used = read_number(folder, files->usage, "", 0);
    for (size_t i = 0; i < MOEC_COUNT(files->cache_keys); i++) {
        uint64_t cached = read_number(folder, "memory.stat", files->cache_keys[i], 0);
        used -= MOEC_MIN(used, cached);
    }
    return limit - MOEC_MIN(limit, used);
}

/* A limit on any group above ours binds us too. */
static uint64_t room_in_groups(const char *root, const group_files *files)
{
    char group[PATH_MAX];
    if (!read_field(root, "proc/self/cgroup", files->membership, group, sizeof group))
        return UINT64_MAX;
    uint64_t least = UINT64_MAX;
    for (;;) {
        char folder[2 * PATH_MAX];
        snprintf(folder, sizeof folder, "%s%s%s", root, files->mount, group);
        uint64_t room = room_in_group(folder, files);
        least = MOEC_MIN(least, room);
        char *last_slash = strrchr(group, '/');
        if (!last_slash)
            return least;
        *last_slash = '\0';
    }
}

uint64_t host_available_bytes(const char *root)
{
    uint64_t free_kib = (uint64_t)sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE) / 1024;
    uint64_t available = read_number(root, "proc/meminfo", "MemAvailable:", free_kib) * 1024;
    for (size_t i = 0; i < MOEC_COUNT(group_versions); i++) {
        uint64_t room = room_in_groups(root, &group_versions[i]);
        available = MOEC_MIN(available, room);
    }
    return available;
}

host_identity host_identify(const char *root)
{
    host_identity identity = {0};
    read_field(root, "proc/sys/kernel/random/boot_id", "", identity.text, sizeof identity.text);
    return identity;
}

void host_processor_name(const char *root, char *out_name, size_t capacity)
{
    if (!read_field(root, "proc/cpuinfo", "model name", out_name, capacity))
        snprintf(out_name, capacity, "CPU");
}
