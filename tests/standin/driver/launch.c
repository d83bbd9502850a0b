/* Blocks, warps and lanes run in a seeded random order, and each runs as far as it can, so that
 * they drift as far apart as the kernel's barriers allow. */
#include "tests/standin/driver/launch.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "runtime/base/units.h"
#include "tests/standin/driver/barriers.h"
#include "tests/standin/driver/copies.h"
#include "tests/standin/driver/fiber.h"
#include "tests/standin/driver/following.h"
#include "tests/standin/driver/memory.h"
#include "tests/standin/driver/races.h"
#include "tests/standin/driver/settings.h"

enum {
    STACK_BYTES = (64 << 10) + 448 /* No power of two, or all stacks would share cache sets. */
};

typedef enum {
    THREAD_READY,
    THREAD_AT_WARP_STEP,
    THREAD_AT_BARRIER,
    THREAD_GIVING_WAY,
    THREAD_ENDED,
} thread_state;

typedef struct {
    fiber fiber;
    thread_state state;
    standin_warp_step *step;
    const void *site;
} kernel_thread;

static const standin_launch *running;
static kernel_thread threads[MAX_THREADS];
static void *brought[MAX_THREADS]; /* To a warp step. */
static _Alignas(64) char stacks[MAX_THREADS][STACK_BYTES];
static _Alignas(1024) char shared_memory[MAX_SHARED_BYTES];
static fiber scheduler;
static unsigned turns[STANDIN_LANES]; /* The running warp's threads, in their order. */
static unsigned turns_left;
static uint64_t random_draws;
static bool faulted;

static void shuffle_range(unsigned *out_order, unsigned first, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        unsigned other = mix_bits(mix_bits(settings.seed) + random_draws++) % (i + 1);
        out_order[i] = first + i;
        out_order[i] = out_order[other];
        out_order[other] = first + i;
    }
}

/* Lanes hand over to one another directly; the last one returns to the scheduler. */
static void pass_turn(fiber *from)
{
    while (turns_left > 0) {
        machine.thread = turns[--turns_left];
        if (threads[machine.thread].state == THREAD_READY) {
            fiber_switch(from, &threads[machine.thread].fiber);
            return;
        }
    }
    if (from != &scheduler)
        fiber_switch(from, &scheduler);
}

static void stop_at(thread_state state, const void *site)
{
    races_thread_pauses();
    kernel_thread *self = &threads[machine.thread];
    self->state = state;
    self->site = site;
    pass_turn(&self->fiber);
}

static void thread_body(void)
{
    running->module->exports->enter(running->arguments);
    stop_at(THREAD_ENDED, NULL);
}

static void meet_warp(standin_warp_step *step, void *lane, const void *site)
{
    threads[machine.thread].step = step;
    brought[machine.thread] = lane;
    stop_at(THREAD_AT_WARP_STEP, site);
}

static void meet_block(const void *site)
{
    stop_at(THREAD_AT_BARRIER, site);
}

static void give_way(const void *site)
{
    stop_at(THREAD_GIVING_WAY, site);
}

static void report_thread(unsigned thread, const char *message, const void *site)
{
    report("%s, block (%u, %u, %u), thread %u: %s", running->module->name, machine.block[0],
           machine.block[1], machine.block[2], thread, message);
    if (site)
        module_print_source_lines(running->module, site);
    faulted = true;
}

void launch_fault(const void *site, const char *format, ...)
{
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    report_thread(machine.thread, message, site);
    fiber_switch(&threads[machine.thread].fiber, &scheduler);
    abort();
}

static void fault(const char *message, const void *site)
{
    launch_fault(site, "%s", message);
}

static unsigned long long nanoseconds(void)
{
    return (unsigned long long)(monotonic_seconds() * 1e9);
}

standin_machine machine = {
    .shared = shared_memory,
    .stacks = stacks[0],
    .stacks_bytes = sizeof stacks,
    .access = races_access,
    .fault = fault,
    .meet_warp = meet_warp,
    .meet_block = meet_block,
    .start_copy = copies_start,
    .commit_copies = copies_commit,
    .wait_for_copies = copies_wait,
    .start_barrier = barriers_start,
    .count_at_barrier = barriers_count,
    .phase_has_ended = barriers_phase_has_ended,
    .give_way = give_way,
    .arrive = races_arrive,
    .count_for_next_launch = following_count,
    .wait_for_count = following_wait,
    .wait_for_previous_launch = races_wait_for_previous_launch,
    .let_next_launch_start = races_let_next_launch_start,
    .nanoseconds = nanoseconds,
};

/* Returns whether the lanes, which have all stopped, could take a step together. */
static bool take_warp_step(unsigned warp)
{
    static const char *const elsewhere[] = {
        [THREAD_AT_WARP_STEP] = "this lane waits at another one",
        [THREAD_AT_BARRIER] = "this lane waits at the block's barrier",
        [THREAD_GIVING_WAY] = "this lane waits at a barrier in shared memory",
        [THREAD_ENDED] = "this lane has ended",
    };
    unsigned first = warp * STANDIN_LANES;
    unsigned end = first + STANDIN_LANES;
    unsigned waiter = first;
    while (waiter < end && threads[waiter].state != THREAD_AT_WARP_STEP)
        waiter++;
    if (waiter == end)
        return false;
    standin_warp_step *step = threads[waiter].step;
    for (unsigned i = first; i < end; i++) {
        if (threads[i].state != THREAD_AT_WARP_STEP || threads[i].step != step) {
            report_thread(waiter, "deadlock at a warp-wide instruction", threads[waiter].site);
            report_thread(i, elsewhere[threads[i].state], threads[i].site);
            return false;
        }
        threads[i].state = THREAD_READY;
    }
    if (step)
        step(&brought[first]);
    races_warp_met(warp, step == NULL);
    return true;
}

static void run_warp(unsigned warp)
{
    shuffle_range(turns, warp * STANDIN_LANES, STANDIN_LANES);
    do {
        turns_left = STANDIN_LANES;
        pass_turn(&scheduler);
    } while (!faulted && take_warp_step(warp));
}

/* Returns whether any thread had given way. If nothing has moved since, they wait for ever. */
static bool resume_threads(void)
{
    bool has_moved = barriers_have_moved();
    bool any = false;
    for (unsigned i = 0; i < machine.threads; i++) {
        if (threads[i].state != THREAD_GIVING_WAY)
            continue;
        if (!has_moved && i % STANDIN_LANES == 0)
            report_thread(i, "deadlock at a barrier in shared memory", threads[i].site);
        threads[i].state = THREAD_READY;
        any = true;
    }
    return any;
}

static bool open_barrier(void)
{
    bool any_waited = false;
    for (unsigned i = 0; i < machine.threads; i++)
        if (threads[i].state == THREAD_AT_BARRIER) {
            threads[i].state = THREAD_READY;
            any_waited = true;
        }
    races_block_met();
    return any_waited;
}

static void run_block(unsigned index)
{
    machine.block[0] = index % machine.grid[0];
    machine.block[1] = index / machine.grid[0] % machine.grid[1];
    machine.block[2] = index / machine.grid[0] / machine.grid[1];
    memory_poison(shared_memory, machine.shared_bytes);
    races_block_starts();
    copies_forget();
    barriers_forget();
    for (unsigned i = 0; i < machine.threads; i++) {
        threads[i].state = THREAD_READY;
        fiber_prepare(&threads[i].fiber, stacks[i], STACK_BYTES, thread_body);
    }
    unsigned warp_count = machine.threads / STANDIN_LANES;
    do {
        unsigned order[MAX_WARPS];
        shuffle_range(order, 0, warp_count);
        for (unsigned i = 0; i < warp_count && !faulted; i++)
            run_warp(order[i]);
    } while (!faulted && (resume_threads() || open_barrier()));
}

bool launch_run(const standin_launch *launch)
{
    running = launch;
    faulted = false;
    *launch->module->exports->machine = &machine;
    memcpy(machine.grid, launch->grid, sizeof machine.grid);
    machine.threads = launch->threads;
    machine.shared_bytes = launch->shared_bytes;

    unsigned block_count = launch->grid[0] * launch->grid[1] * launch->grid[2];
    unsigned *order = must_have(calloc(block_count, sizeof *order));
    shuffle_range(order, 0, block_count);
    races_launch_starts(launch);
    for (unsigned i = 0; i < block_count && !faulted; i++)
        run_block(order[i]);
    free(order);
    if (!races_launch_ends() && !faulted)
        report_thread(0, "it overlaps the previous launch, but no thread waited for that", NULL);
    return !faulted;
}
