/* Sizes as people read them, and the clock. */
#ifndef MOEC_BASE_UNITS_H
#define MOEC_BASE_UNITS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    char text[24];
} size_words;

/* As in "60.8 GiB". Use it in place: printf("%s", size_in_words(bytes).text). */
size_words size_in_words(uint64_t bytes);
/* Rounded up, so that the figure is enough when a user gives it back as a budget. */
size_words need_in_words(uint64_t bytes);

/* Takes "80G", "1.5GiB" or "512M", in powers of 1024. False for anything else, and for 0. */
bool size_from_words(const char *text, uint64_t *out_bytes);

/* Seconds since an arbitrary start; never goes back. */
double monotonic_seconds(void);

#endif
