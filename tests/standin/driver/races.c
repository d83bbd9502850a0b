/* A clock ticks whenever threads meet. Each word remembers who last wrote it and when, and a word
 * of shared memory also who last read it. An access is in order if the two threads have met since.
 * A race against a read of global memory shows when the shuffle puts the write first. */
#include "tests/standin/driver/races.h"

#include <stdio.h>
#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "tests/standin/driver/following.h"
#include "tests/standin/driver/memory.h"
#include "tests/standin/driver/settings.h"

typedef struct {
    uint64_t start;
    uint64_t *released; /* Per thread: other blocks may see its writes from before this time. */
} block_history;

static uint64_t now = 1;

static struct {
    const standin_launch *launch;
    uint64_t start;
    uint64_t unfinished_since; /* Launches from this time on may run beside its first part. */
    bool waited;
    bool lets_next_start_early;
    block_history *blocks; /* In the order that they ran. */
    size_t block_count;
} launch;

static struct {
    uint64_t start;
    uint64_t met;
    uint64_t warp_met[MAX_WARPS];
    uint64_t warp_ordered[MAX_WARPS];
    warp_times acquired[MAX_WARPS]; /* Through barriers in shared memory. */
    bool waited[MAX_THREADS];
    bool any_waited;
    race_moment first_waits[MAX_WARPS]; /* A time is 0 until a lane of that warp has waited. */
} block;

typedef struct {
    word_record write;
    word_record read;
} shared_word;

static shared_word shared_words[MAX_SHARED_BYTES / 4];

/* Threads may race to write the same value, so such a write is judged after it has happened. */
static struct {
    const void *address;
    size_t size;
    char before[16];
    const void *site;
} suspect;

void races_launch_starts(const standin_launch *next)
{
    now++;
    if (!next->overlaps)
        launch.unfinished_since = now;
    else if (!launch.lets_next_start_early)
        launch.unfinished_since = launch.start;
    launch.launch = next;
    launch.start = now;
    launch.waited = !next->overlaps;
    launch.lets_next_start_early = false;
    launch.block_count = 0;
    launch.blocks = must_have(
        calloc((size_t)next->grid[0] * next->grid[1] * next->grid[2], sizeof *launch.blocks));
    suspect.address = NULL;
    following_launch_starts();
}

bool races_launch_ends(void)
{
    for (size_t i = 0; i < launch.block_count; i++)
        free(launch.blocks[i].released);
    free(launch.blocks);
    return launch.waited;
}

void races_block_starts(void)
{
    block.any_waited = !launch.launch->overlaps;
    memset(block.first_waits, 0, sizeof block.first_waits);
    following_block_starts();
    races_block_met();
    block.start = now;
    launch.blocks[launch.block_count++].start = now;
}

void races_block_met(void)
{
    block.met = ++now;
    for (unsigned warp = 0; warp < machine.threads / STANDIN_LANES; warp++) {
        block.warp_met[warp] = now;
        block.warp_ordered[warp] = now;
    }
    memset(block.waited, block.any_waited, machine.threads);
}

void races_warp_met(unsigned warp, bool orders_writes)
{
    block.warp_met[warp] = ++now;
    if (orders_writes)
        block.warp_ordered[warp] = now;
}

void races_wait_for_previous_launch(void)
{
    race_moment *first_wait = &block.first_waits[machine.thread / STANDIN_LANES];
    if (first_wait->time == 0)
        *first_wait = races_moment();
    block.waited[machine.thread] = true;
    block.any_waited = true;
    launch.waited = true;
}

void races_let_next_launch_start(void)
{
    launch.lets_next_start_early |= !block.waited[machine.thread];
}

static bool in_my_warp(unsigned thread)
{
    return thread / STANDIN_LANES == machine.thread / STANDIN_LANES;
}

static uint64_t acquired_from(unsigned thread)
{
    return block.acquired[machine.thread / STANDIN_LANES].of[thread / STANDIN_LANES];
}

static void raise_times(warp_times *times, const warp_times *to)
{
    for (unsigned warp = 0; warp < machine.threads / STANDIN_LANES; warp++)
        times->of[warp] = MOEC_MAX(times->of[warp], to->of[warp]);
}

void races_release(warp_times *times)
{
    unsigned warp = machine.thread / STANDIN_LANES;
    raise_times(times, &block.acquired[warp]);
    times->of[warp] = ++now;
}

void races_acquire(const warp_times *times)
{
    raise_times(&block.acquired[machine.thread / STANDIN_LANES], times);
}

uint64_t races_seen_until(unsigned thread)
{
    if (thread == machine.thread)
        return now + 1;
    uint64_t met = in_my_warp(thread) ? block.warp_ordered[thread / STANDIN_LANES] : block.met;
    return MOEC_MAX(met, acquired_from(thread));
}

race_moment races_moment(void)
{
    race_moment moment = {machine.thread, ++now};
    now++;
    return moment;
}

bool races_is_after(race_moment moment)
{
    return moment.time < races_seen_until(moment.thread);
}

bool races_has_waited(void)
{
    bool has_waited = block.waited[machine.thread];
    for (unsigned warp = 0; !has_waited && warp < machine.threads / STANDIN_LANES; warp++)
        has_waited = block.first_waits[warp].time > 0 && races_is_after(block.first_waits[warp]);
    return has_waited;
}

uint64_t races_block_start(void)
{
    return block.start;
}

/* A lane has its data by the time that it takes any warp-wide step. Behind a barrier in shared
 * memory only the last reader is asked for, and the shuffle varies which that is. */
static bool read_is_over(word_record read)
{
    if (record_time(read) < MOEC_MAX(block.met, acquired_from(record_thread(read))))
        return true;
    if ((read & RECORD_OTHER_WARPS) || !in_my_warp(record_thread(read)))
        return false;
    return record_time(read) < block.warp_met[record_thread(read) / STANDIN_LANES] ||
           (!(read & RECORD_OTHER_LANES) && record_thread(read) == machine.thread);
}

void races_arrive(void)
{
    block_history *history = &launch.blocks[launch.block_count - 1];
    if (!history->released)
        history->released = must_have(calloc(machine.threads, sizeof *history->released));
    for (unsigned i = 0; i < machine.threads; i++)
        history->released[i] = MOEC_MAX(history->released[i], races_seen_until(i));
    now++;
}

/* For a write by an earlier block of this launch: whether both blocks have since arrived. */
static bool was_handed_over(word_record write)
{
    size_t low = 0;
    for (size_t high = launch.block_count; high - low > 1;) {
        size_t middle = (low + high) / 2;
        if (launch.blocks[middle].start <= record_time(write))
            low = middle;
        else
            high = middle;
    }
    const uint64_t *released = launch.blocks[low].released;
    return released && record_time(write) < released[record_thread(write)] &&
           launch.blocks[launch.block_count - 1].released;
}

static const char *describe(const void *address)
{
    static char text[64];
    ptrdiff_t offset = (intptr_t)address - (intptr_t)machine.shared;
    if (offset < -MAX_SHARED_BYTES || offset > 2L * MAX_SHARED_BYTES)
        return memory_describe(address);
    snprintf(text, sizeof text, "byte %td of shared memory (%u bytes)", offset,
             machine.shared_bytes);
    return text;
}

void races_thread_pauses(void)
{
    if (!suspect.address)
        return;
    if (memcmp(suspect.address, suspect.before, suspect.size) != 0)
        launch_fault(suspect.site, "race: another thread wrote another value to %s",
                     describe(suspect.address));
    suspect.address = NULL;
}

static void unordered_after_write(const char *address, size_t size, standin_access kind,
                                  word_record write, const void *site)
{
    if (kind == STANDIN_ATOMIC && record_kind(write) == STANDIN_ATOMIC)
        return;
    if (kind != STANDIN_WRITE)
        launch_fault(site, "race: thread %u of %s block wrote %s, with no barrier since",
                     record_thread(write), record_time(write) < block.start ? "another" : "this",
                     describe(address));
    races_thread_pauses();
    suspect.address = address;
    suspect.size = MOEC_MIN(size, sizeof suspect.before);
    suspect.site = site;
    memcpy(suspect.before, address, suspect.size);
}

static word_record record_of(size_t offset, size_t size, standin_access kind)
{
    unsigned bytes = size >= 4 ? 15 : ((1U << size) - 1) << offset % 4 & 15;
    return record_make(now, machine.thread, kind, bytes);
}

static word_record after_read(word_record last, word_record read)
{
    /* Readers of other bytes of the word are forgotten, so as not to blame them. */
    if (record_bytes(last) != record_bytes(read) || read_is_over(last))
        return read;
    bool one_warp = !(last & RECORD_OTHER_WARPS) && in_my_warp(record_thread(last));
    return read | (one_warp ? RECORD_OTHER_LANES : RECORD_OTHER_WARPS);
}

static void check_shared_word(word_record write, word_record read, word_record mine,
                              const char *address, size_t size, const void *site)
{
    if (record_kind(write) == STANDIN_COPY_IN_FLIGHT && record_time(write) >= block.start)
        launch_fault(site, "race: thread %u has not waited for its copy to %s",
                     record_thread(write), describe(address));
    if (record_time(write) >= block.met && record_bytes(write & mine) &&
        record_time(write) >= races_seen_until(record_thread(write)))
        unordered_after_write(address, size, record_kind(mine), write, site);
    if (record_kind(mine) != STANDIN_READ && record_bytes(read & mine) && !read_is_over(read))
        launch_fault(site, "race: another thread read %s, with no barrier since",
                     describe(address));
}

static void shared_access(size_t offset, size_t size, standin_access kind, const void *site)
{
    word_record mine = record_of(offset, size, kind);
    shared_word *word = &shared_words[offset / 4];
    const shared_word *end = &shared_words[divide_up(offset + size, 4)];
    while (word < end) {
        word_record write = word->write;
        word_record read = word->read;
        check_shared_word(write, read, mine, machine.shared + offset, size, site);
        word_record next = kind == STANDIN_READ ? after_read(read, mine) : mine;
        /* The words of a wide access mostly have the same past, and need one verdict. */
        for (; word < end && word->write == write && word->read == read; word++)
            *(kind == STANDIN_READ ? &word->read : &word->write) = next;
    }
}

void races_copy_landed(size_t shared_offset, size_t size)
{
    for (size_t i = 0; i < size / 4; i++)
        shared_words[shared_offset / 4 + i].write = record_of(0, 4, STANDIN_WRITE);
}

void races_global_access(const void *address, size_t size, standin_access kind, const void *site)
{
    allocation *owner = memory_touch(address, size, false);
    if (!owner)
        launch_fault(site, "out of bounds: %zu bytes at %s", size, describe(address));
    if (owner->is_registered && kind != STANDIN_READ)
        launch_fault(site, "the host's memory is written at %s", describe(address));
    if (!settings.finds_races || (kind == STANDIN_READ && !owner->written_by_kernel))
        return;
    bool is_early = !races_has_waited();
    if (is_early && kind != STANDIN_READ && !following_has_begun())
        launch_fault(site, "race: %s is written before the wait for the previous launch",
                     describe(address));
    owner->written_by_kernel = true;

    size_t offset = (const char *)address - owner->data;
    word_record mine = record_of(offset, size, kind);
    for (size_t word = offset / 4; word * 4 < offset + size; word++) {
        word_record write = owner->writes[word];
        if (kind != STANDIN_READ)
            owner->writes[word] = mine;
        if (record_time(write) < launch.start) {
            if (is_early && record_time(write) >= launch.unfinished_since && !following_sees(write))
                launch_fault(site, "race: %s is used before the wait for the launch that writes it",
                             describe(address));
        } else if (record_bytes(write & mine) &&
                   (record_time(write) < block.start
                        ? !was_handed_over(write)
                        : record_time(write) >= races_seen_until(record_thread(write)))) {
            unordered_after_write(address, size, kind, write, site);
        }
    }
}

void races_access(const void *address, unsigned long size, standin_access kind, const void *site)
{
    size_t offset = (uintptr_t)address - (uintptr_t)machine.shared;
    if (offset < machine.shared_bytes && size <= machine.shared_bytes - offset) {
        if (settings.finds_races)
            shared_access(offset, size, kind, site);
        return;
    }
    const standin_exports *kernel = launch.launch->module->exports;
    bool is_constant = kind == STANDIN_READ && (uintptr_t)address >= (uintptr_t)kernel->image &&
                       (uintptr_t)address < (uintptr_t)kernel->image_end;
    if (!is_constant)
        races_global_access(address, size, kind, site);
}
