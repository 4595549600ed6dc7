#include "views/prometheus/journal.h"

#include <poll.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"

bool journal_answer(const char *text)
{
    /* O_NONBLOCK would reach all who share the descriptor. A writable pipe has room for a page. */
    struct pollfd output = {.fd = STDERR_FILENO, .events = POLLOUT};
    if (poll(&output, 1, 0) != 1 || output.revents != POLLOUT)
        return false;
    log_message("%.*s", text_fit(text, 4000), text);
    return true;
}

bool journal_write(struct journal *journal, const char *text)
{
    uint64_t now_ns = clock_monotonic_ns();
    if (now_ns - journal->minute_ns >= 60 * NS_PER_SECOND)
        *journal = (struct journal){.minute_ns = now_ns};
    if (journal->written == JOURNAL_MESSAGES_PER_MINUTE || !journal_answer(text))
        return false;
    journal->written++;
    return true;
}
