#include "collect/session/force_quit.h"

#include <signal.h>
#include <stdatomic.h>

#include "base/clock.h"

/* A signal handler has nowhere else to keep these. */
static void (*loop_handler)(int);
static _Atomic uint64_t undelivered_since_ns;

static void on_signal(int number)
{
    uint64_t now = clock_monotonic_ns(), since = 0;
    if (!atomic_compare_exchange_strong(&undelivered_since_ns, &since, now) && now - since > NS_PER_SECOND) {
        sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
        raise(number);
    }
    loop_handler(number);
}

void force_quit_arm(void)
{
    struct sigaction action;
    sigaction(SIGINT, NULL, &action);
    loop_handler = action.sa_handler;
    action.sa_handler = on_signal;
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

void force_quit_note_delivery(void)
{
    undelivered_since_ns = 0;
}
