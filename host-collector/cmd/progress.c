#include "cmd/progress.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"

enum {
    BAR_WIDTH = 30
};

/* A line that wraps cannot be drawn over. Returns 0 where nothing should be drawn. */
static int terminal_width(void)
{
    struct winsize size;
    const char *terminal = getenv("TERM");
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) < 0 || (terminal && text_equal(terminal, "dumb")))
        return 0;
    return size.ws_col ? size.ws_col : 80;
}

void progress_draw(struct progress *progress, uint64_t elapsed_ns, uint64_t duration_ns, uint64_t samples)
{
    int width = terminal_width();
    if (!width)
        return;
    char line[160] = "", number[TEXT_NUMBER_SIZE];
    double elapsed = (double)elapsed_ns / NS_PER_SECOND, duration = (double)duration_ns / NS_PER_SECOND;
    if (duration_ns) {
        elapsed = MIN(elapsed, duration);
        for (int i = 0; i < BAR_WIDTH; i++)
            TEXT_APPEND(line, "%s%c", i ? "" : "[", i < BAR_WIDTH * elapsed / duration ? '#' : '.');
        TEXT_APPEND(line, "] %.1f of %.1f s", elapsed, duration);
    } else {
        TEXT_FORMAT(line, "Ctrl-C ends it: %.1f s", elapsed);
    }
    if (samples)
        TEXT_APPEND(line, ", %s samples", text_thousands(samples, number));
    fprintf(stderr, "\r%.*s\033[K", width - 1, line);
    progress->shown = true;
}

void progress_clear(struct progress *progress)
{
    if (progress->shown)
        fputs("\r\033[K", stderr);
    progress->shown = false;
}
