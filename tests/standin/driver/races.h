/* Checks each memory access of a kernel: its bounds, and that whatever it depends on is ordered
 * before it, be that in its block, in another block or in an earlier launch. */
#ifndef MOEC_STANDIN_RACES_H
#define MOEC_STANDIN_RACES_H

#include "tests/standin/driver/launch.h"

/* For each warp of the block, a time before which its accesses are known to be over. */
typedef struct {
    uint64_t of[MAX_WARPS];
} warp_times;

/* A point in the run of a thread of the running block. */
typedef struct {
    unsigned thread;
    uint64_t time;
} race_moment;

void races_launch_starts(const standin_launch *next);
/* False if it had to wait for the previous launch and never did. */
bool races_launch_ends(void);
void races_block_starts(void);
void races_block_met(void);
void races_warp_met(unsigned warp, bool orders_writes);

/* These are called from the running thread. */
void races_access(const void *address, unsigned long size, standin_access kind, const void *site);
void races_global_access(const void *address, size_t size, standin_access kind, const void *site);
void races_copy_landed(size_t shared_offset, size_t size);
void races_thread_pauses(void);
void races_release(warp_times *times);
void races_acquire(const warp_times *times);
void races_arrive(void);
void races_wait_for_previous_launch(void);
void races_let_next_launch_start(void);
race_moment races_moment(void);
/* Says whether the running thread has got there itself, or has met the thread that did since. */
bool races_is_after(race_moment moment);
bool races_has_waited(void);
/* The running thread sees what `thread` of its block wrote before this time. */
uint64_t races_seen_until(unsigned thread);
uint64_t races_block_start(void);

#endif
