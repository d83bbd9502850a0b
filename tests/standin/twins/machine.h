/* What the stand-in driver offers to a kernel that was compiled for the host. C and C++.
 *
 * A `site` is a return address in the kernel; a fault is reported with its source line. */
#ifndef MOEC_STANDIN_MACHINE_H
#define MOEC_STANDIN_MACHINE_H

enum {
    STANDIN_LANES = 32,
    STANDIN_COPY_BYTES = 16,
};

typedef enum {
    STANDIN_READ,
    STANDIN_WRITE,
    STANDIN_ATOMIC,
    STANDIN_COPY_IN_FLIGHT,
} standin_access;

/* A warp-wide instruction, given what each lane brought to it. */
typedef void standin_warp_step(void *const *lanes);

typedef struct {
    unsigned thread;
    unsigned threads;
    unsigned block[3];
    unsigned grid[3];
    char *shared;
    unsigned shared_bytes;
    const char *stacks; /* Of all threads. Accesses in there need no check. */
    unsigned long stacks_bytes;

    /* Checks an access that is about to happen. */
    void (*access)(const void *address, unsigned long size, standin_access kind, const void *site);
    /* Does not return. */
    void (*fault)(const char *message, const void *site);
    /* Runs `step` once, when all lanes have come. A NULL step orders their memory accesses. */
    void (*meet_warp)(standin_warp_step *step, void *lane, const void *site);
    void (*meet_block)(const void *site);
    /* A NULL `global` copies zeros. `size` is at most STANDIN_COPY_BYTES. */
    void (*start_copy)(void *shared, const void *global, unsigned size, const void *site);
    void (*commit_copies)(void);
    void (*wait_for_copies)(unsigned pending_groups);
    /* Barriers in shared memory. Negative bytes are expected, and positive ones have come. */
    void (*start_barrier)(const void *barrier, unsigned arrivals, const void *site);
    void (*count_at_barrier)(const void *barrier, unsigned arrivals, int bytes, const void *site);
    int (*phase_has_ended)(const void *barrier, unsigned parity, const void *site);
    /* Lets other warps run. All lanes must call it. */
    void (*give_way)(const void *site);
    /* Releases this thread's earlier accesses to other blocks, and acquires theirs. */
    void (*arrive)(void);
    /* The first releases them to the next launch, where the second acquires them. */
    void (*count_for_next_launch)(const unsigned *counter);
    void (*wait_for_count)(const unsigned *counter, unsigned count, const void *site);
    void (*wait_for_previous_launch)(void);
    void (*let_next_launch_start)(void);
    unsigned long long (*nanoseconds)(void);
} standin_machine;

/* What each compiled kernel exports as `standin_kernel`. */
typedef struct {
    const standin_machine **machine; /* Set by the driver. */
    void (*enter)(const void *arguments);
    unsigned long argument_bytes;
    const char *image; /* The library's own memory, where its constant tables lie. */
    const char *image_end;
} standin_exports;

#endif
