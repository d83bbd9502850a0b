#include "compiler/hub/progress.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "runtime/base/numbers.h"
#include "runtime/base/units.h"

enum {
    MAX_BAR_CELLS = 30,
    DEFAULT_COLUMNS = 80,
    /* In a log: a line for each tenth, but neither a flood nor a long silence. */
    MIN_SECONDS_BETWEEN_LINES = 5,
    MAX_SECONDS_BETWEEN_LINES = 60,
};

static const double SECONDS_BETWEEN_BARS = 0.1;
static const char CLEAR_LINE[] = "\r\033[K";

void progress_start(download_progress *progress, FILE *stream, uint64_t done, uint64_t total)
{
    const char *terminal = getenv("TERM");
    double now = monotonic_seconds();
    *progress = (download_progress){
        .stream = stream,
        .is_terminal =
            stream && isatty(fileno(stream)) && (!terminal || strcmp(terminal, "dumb") != 0),
        .total = total,
        .done_at_start = done,
        .start_time = now,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .done = done,
        .shown_done = done,
        .shown_time = now,
    };
}

static void describe(const download_progress *progress, double now, char *out_text, size_t size)
{
    uint64_t fetched = progress->done - MOEC_MIN(progress->done, progress->done_at_start);
    double rate = MOEC_MAX((double)fetched / (now - progress->start_time), 1.0);
    long long seconds = (long long)((double)(progress->total - progress->done) / rate);
    snprintf(out_text, size, "%3d%%  %s of %s  %s/s  %lld:%02lld left",
             (int)(100 * progress->done / progress->total), size_in_words(progress->done).text,
             size_in_words(progress->total).text, size_in_words((uint64_t)rate).text, seconds / 60,
             seconds % 60);
}

static void draw_bar(download_progress *progress, const char *text)
{
    struct winsize window = {0};
    ioctl(fileno(progress->stream), TIOCGWINSZ, &window);
    /* A line that wraps could not be redrawn. */
    int columns = (window.ws_col > 0 ? window.ws_col : DEFAULT_COLUMNS) - 1;
    char bar[MAX_BAR_CELLS + 1] = {0};
    int cells = MOEC_MIN(columns / 4, (int)MAX_BAR_CELLS);
    memset(bar, '-', (size_t)cells);
    memset(bar, '#', (size_t)cells * progress->done / progress->total);
    fprintf(progress->stream, "%s[%s] %.*s", CLEAR_LINE, bar,
            MOEC_MAX(columns - cells - (int)strlen("[] "), 0), text);
    progress->bar_is_showing = true;
}

static bool update_is_due(const download_progress *progress, double now)
{
    double waited = now - progress->shown_time;
    if (progress->is_terminal)
        return waited >= SECONDS_BETWEEN_BARS;
    bool another_tenth = progress->done >= progress->shown_done + progress->total / 10;
    return waited >= (another_tenth ? MIN_SECONDS_BETWEEN_LINES : MAX_SECONDS_BETWEEN_LINES);
}

void progress_add(download_progress *progress, int64_t bytes)
{
    if (!progress->stream || progress->total == 0)
        return;
    pthread_mutex_lock(&progress->lock);
    progress->done += (uint64_t)bytes;
    double now = monotonic_seconds();
    if (update_is_due(progress, now)) {
        char text[160];
        describe(progress, now, text, sizeof text);
        if (progress->is_terminal)
            draw_bar(progress, text);
        else
            fprintf(progress->stream, "%s\n", text);
        fflush(progress->stream);
        progress->shown_done = progress->done;
        progress->shown_time = now;
    }
    pthread_mutex_unlock(&progress->lock);
}

static void clear_bar(download_progress *progress)
{
    if (progress->bar_is_showing)
        fputs(CLEAR_LINE, progress->stream);
    progress->bar_is_showing = false;
}

void progress_note(download_progress *progress, const char *format, ...)
{
    if (!progress->stream)
        return;
    pthread_mutex_lock(&progress->lock);
    clear_bar(progress);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(progress->stream, format, arguments);
    va_end(arguments);
    fputc('\n', progress->stream);
    fflush(progress->stream);
    pthread_mutex_unlock(&progress->lock);
}

void progress_finish(download_progress *progress)
{
    clear_bar(progress);
    pthread_mutex_destroy(&progress->lock);
}
