#include "attach/interrupt.h"

#include <errno.h>
#include <signal.h>
#include <time.h>

#include "base/clock.h"

static volatile sig_atomic_t signals;

static void on_signal(int number)
{
    /* A closing terminal sends SIGHUP more than once. */
    if (number != SIGHUP || !signals)
        signals = signals ? 2 : 1;
}

void interrupt_arm(void)
{
    static const int caught[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    for (size_t i = 0; i < ARRAY_COUNT(caught); i++) {
        struct sigaction before;
        if (caught[i] != SIGHUP || sigaction(SIGHUP, NULL, &before) < 0 || before.sa_handler != SIG_IGN)
            sigaction(caught[i], &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, NULL);
    }
    signal(SIGPIPE, SIG_IGN);
}

static int check(int tolerated, struct error *error)
{
    if (signals <= tolerated)
        return 0;
    error_format(error, 0, "interrupted");
    if (error)
        error->code = EINTR;
    return -1;
}

int interrupt_check(struct error *error)
{
    return check(0, error);
}

int interrupt_check_urgent(struct error *error)
{
    return check(1, error);
}

void interrupt_sleep(uint64_t ns)
{
    nanosleep(&(struct timespec){(time_t)(ns / NS_PER_SECOND), (long)(ns % NS_PER_SECOND)}, NULL);
}
