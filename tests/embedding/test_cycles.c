/* Opening, generating and closing leaves nothing behind: no heap, mapping, descriptor or thread. */
#include <dirent.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/embedding/host.h"

/* A sanitizer keeps freed memory to itself for a while, but finds a single leak in the heap. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define IS_SANITIZED true
#else
#define IS_SANITIZED false
#endif

enum {
    WARM_UP_CYCLES = 20,
    USUAL_CYCLES = IS_SANITIZED ? 30 : 1000, /* $MOEC_CYCLES replaces it. */
    SMALLEST_ALLOCATION_BYTES = 32,
};

static long count_entries(const char *path)
{
    DIR *folder = opendir(path);
    long count = 0;
    while (folder && readdir(folder))
        count++;
    if (folder)
        closedir(folder);
    assert_true(count > 0);
    return count;
}

static long mapped_pages(void)
{
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "re");
    assert_true(file && fgets(line, sizeof line, file));
    if (file)
        fclose(file);
    return strtol(line, NULL, 10);
}

static long heap_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return (long)(heap.uordblks + heap.hblkhd);
}

/* Each also leaves a request unfinished. */
static void run_cycles(long count)
{
    for (long cycle = 0; cycle < count; cycle++) {
        moerun_plan *plan = NULL;
        moerun_engine *engine = NULL;
        host_reply whole = {0};
        host_reply cut_short = {0};
        assert_int_equal(moerun_open(host_plan_path(), &plan, NULL), MOERUN_OK);
        assert_int_equal(host_load(plan, &engine, NULL), MOERUN_OK);
        assert_int_equal(host_submit(engine, 1, &whole, NULL), MOERUN_OK);
        assert_int_equal(moerun_run(engine, NULL), MOERUN_OK);
        assert_int_equal(host_submit(engine, 2, &cut_short, NULL), MOERUN_OK);
        assert_int_equal(moerun_step(engine, NULL), MOERUN_OK);
        moerun_unload(engine);
        moerun_close(plan);
        assert_int_equal(whole.count, REPLY_TOKENS);
        assert_int_equal(cut_short.finish, MOERUN_FINISH_CANCELLED);
    }
}

static void cycles_leak_nothing(void **state)
{
    (void)state;
    const char *wanted = getenv("MOEC_CYCLES");
    long cycles = wanted ? strtol(wanted, NULL, 10) : USUAL_CYCLES;
    run_cycles(WARM_UP_CYCLES);
    long descriptors = count_entries("/proc/self/fd");
    long threads = count_entries("/proc/self/task");
    long pages = mapped_pages();
    long heap = heap_bytes();
    run_cycles(cycles);
    assert_int_equal(count_entries("/proc/self/fd"), descriptors);
    /* A thread that was joined may be listed a moment longer. */
    assert_true(count_entries("/proc/self/task") <= threads + 2);
    if (IS_SANITIZED)
        return;
    /* The allocator's caches vary a little; the smallest leak in each cycle would be more. */
    print_message("%ld cycles: %+ld bytes of heap, %+ld pages\n", cycles, heap_bytes() - heap,
                  mapped_pages() - pages);
    assert_true(heap_bytes() - heap < cycles * SMALLEST_ALLOCATION_BYTES / 2);
    assert_true(mapped_pages() - pages < cycles / 2);
}

int main(void)
{
#ifdef M_ARENA_MAX
    mallopt(M_ARENA_MAX, 1); /* Or a thread's first allocation may map an arena in any cycle. */
#endif
    const struct CMUnitTest tests[] = {cmocka_unit_test(cycles_leak_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
