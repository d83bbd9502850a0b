/* What moec tells the user on standard error while it works. */
#ifndef MOEC_CLI_REPORT_H
#define MOEC_CLI_REPORT_H

#include <stdint.h>

#include "runtime/base/bytes.h"

void report(const char *format, ...) MOEC_PRINTF(1);
/* Each line as a warning. */
void report_warnings(const moec_bytes *lines);

/* Silent for work that ends within a second. Then it redraws one line on a terminal, and adds a
 * line now and then elsewhere. */
typedef struct {
    double start;
    double next;
    bool on_terminal;
    bool drawn;
} write_meter;

write_meter meter_start(void);
void meter_update(void *meter_pointer, uint64_t done_bytes, uint64_t total_bytes);
void meter_finish(const write_meter *meter);

typedef struct {
    char text[24];
} version_words;

/* "12.6" for 12060. */
version_words cuda_version_in_words(uint32_t version);

#endif
