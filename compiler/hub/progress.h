/* Shows a download: a bar on a terminal, and a few lines anywhere else. Thread-safe. */
#ifndef MOEC_HUB_PROGRESS_H
#define MOEC_HUB_PROGRESS_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "runtime/base/error.h"

typedef struct {
    FILE *stream; /* NULL for silence. */
    bool is_terminal;
    uint64_t total;
    uint64_t done_at_start;
    double start_time;
    pthread_mutex_t lock; /* Guards the fields below. */
    uint64_t done;
    uint64_t shown_done;
    double shown_time;
    bool bar_is_showing;
} download_progress;

void progress_start(download_progress *progress, FILE *stream, uint64_t done, uint64_t total);
/* Negative when a file starts over. */
void progress_add(download_progress *progress, int64_t bytes);
/* A line of its own, above the bar. */
void progress_note(download_progress *progress, const char *format, ...) MOEC_PRINTF(2);
/* Leaves the cursor on an empty line. */
void progress_finish(download_progress *progress);

#endif
