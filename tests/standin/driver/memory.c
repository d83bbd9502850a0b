#include "tests/standin/driver/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "runtime/base/numbers.h"
#include "tests/standin/driver/settings.h"

enum {
    PAGE_BYTES = 4096,
    GAP_BYTES = 256 << 20, /* After each allocation, so that a stray index misses the next one. */
};

static allocation *allocations;
static allocation *last_touched;
static uint64_t used_bytes;
static uint64_t peak_bytes;

static size_t mapping_bytes(size_t size)
{
    return round_up(size, PAGE_BYTES) * (1 + sizeof(word_record) / 4) + GAP_BYTES;
}

static uint64_t device_bytes(size_t size, bool pinned)
{
    return pinned && !settings.shares_host_memory ? 0 : size;
}

static void note_peak(void)
{
    FILE *file = settings.peak && used_bytes > peak_bytes ? fopen(settings.peak, "we") : NULL;
    if (!file)
        return;
    peak_bytes = used_bytes;
    fprintf(file, "%llu\n", (unsigned long long)peak_bytes);
    fclose(file);
}

void *memory_allocate(size_t size, bool pinned)
{
    if (device_bytes(size, pinned) > memory_free_bytes())
        return NULL;
    char *data = mmap(NULL, mapping_bytes(size), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED)
        return NULL;
    allocation *made = must_have(malloc(sizeof *made));
    *made = (allocation){
        .next = allocations,
        .data = data,
        .size = size,
        .pinned = pinned,
        .writes = (word_record *)(data + round_up(size, PAGE_BYTES)),
        .page_poisoned = must_have(calloc(size / PAGE_BYTES + 1, sizeof(bool))),
    };
    allocations = made;
    used_bytes += device_bytes(size, pinned);
    note_peak();
    return data;
}

bool memory_free(void *data, bool pinned)
{
    for (allocation **link = &allocations; *link; link = &(*link)->next) {
        allocation *found = *link;
        if (found->data != data || found->pinned != pinned || found->is_registered)
            continue;
        *link = found->next;
        last_touched = NULL;
        used_bytes -= device_bytes(found->size, pinned);
        munmap(found->data, mapping_bytes(found->size));
        free(found->page_poisoned);
        free(found);
        return true;
    }
    return false;
}

bool memory_register(void *data, size_t size)
{
    for (const allocation *each = allocations; each; each = each->next)
        if (each->data < (char *)data + size && (char *)data < each->data + each->size)
            return false;
    allocation *made = must_have(malloc(sizeof *made));
    *made = (allocation){allocations, data, size, .pinned = true, .is_registered = true};
    allocations = made;
    return true;
}

bool memory_unregister(void *data)
{
    for (allocation **link = &allocations; *link; link = &(*link)->next) {
        allocation *found = *link;
        if (found->data != data || !found->is_registered)
            continue;
        *link = found->next;
        last_touched = NULL;
        free(found);
        return true;
    }
    return false;
}

uint64_t memory_free_bytes(void)
{
    return settings.memory_bytes - used_bytes;
}

static bool holds(const allocation *candidate, const void *address, size_t size)
{
    size_t offset = (uintptr_t)address - (uintptr_t)candidate->data;
    return offset < candidate->size && size <= candidate->size - offset;
}

allocation *memory_touch(const void *address, size_t size, bool pinned)
{
    allocation *found = last_touched;
    if (!found || !holds(found, address, size))
        for (found = allocations; found && !holds(found, address, size);)
            found = found->next;
    if (!found || (found->pinned != pinned && !found->is_registered))
        return NULL;
    last_touched = found;
    size_t offset = (const char *)address - found->data;
    for (size_t page = offset / PAGE_BYTES; !found->pinned && page * PAGE_BYTES < offset + size;
         page++)
        if (!found->page_poisoned[page]) {
            found->page_poisoned[page] = true;
            memory_poison(found->data + page * PAGE_BYTES, PAGE_BYTES);
        }
    return found;
}

static uint64_t distance(const allocation *from, const void *address)
{
    intptr_t offset = (intptr_t)address - (intptr_t)from->data;
    return offset < 0 ? (uint64_t)-offset : (uint64_t)offset - MOEC_MIN(from->size, (size_t)offset);
}

const char *memory_describe(const void *address)
{
    static char text[128];
    const allocation *nearest = NULL;
    int older = 0; /* Allocations on the device before the nearest: for a plan, its buffer. */
    for (const allocation *each = allocations; each; each = each->next) {
        if (each->pinned)
            continue;
        older++;
        if (!nearest || distance(each, address) < distance(nearest, address)) {
            nearest = each;
            older = 0;
        }
    }
    if (nearest && distance(nearest, address) < GAP_BYTES)
        snprintf(text, sizeof text, "byte %td of buffer %d (%zu bytes)",
                 (intptr_t)address - (intptr_t)nearest->data, older, nearest->size);
    else
        snprintf(text, sizeof text, "address %p", address);
    return text;
}

void memory_poison(void *data, size_t size)
{
    uint16_t *halves = data;
    for (size_t i = 0; i < size / 2; i++)
        halves[i] = 0x7fff;
}
