#include "privileged/discover/vhost_events.h"

#include <sys/inotify.h>

#include "base/file.h"
#include "base/scope.h"

void vhost_events_deinit(struct vhost_events *events)
{
    scope_close(&events->inotify);
    *events = VHOST_EVENTS_INIT;
}

static bool start_watching(struct vhost_events *events)
{
    /* The service has a /dev of its own, without the device. */
    static const char *const paths[] = {"/dev/vhost-vsock", "/proc/1/root/dev/vhost-vsock"};
    for (size_t i = 0; i < ARRAY_COUNT(paths) && events->watch < 0; i++) {
        if (!file_exists("%s", paths[i]))
            continue;
        if (events->inotify < 0)
            events->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
        events->watch = inotify_add_watch(events->inotify, paths[i], IN_OPEN | IN_CLOSE);
    }
    return events->watch >= 0;
}

unsigned vhost_events_take(struct vhost_events *events)
{
    if (events->watch < 0)
        return start_watching(events) ? VHOST_MAY_HAVE_CHANGED : 0;
    unsigned news = 0;
    bool is_closed = false;
    /* The events of a watched file carry no name, so they all have this size. */
    struct inotify_event event;
    while (read(events->inotify, &event, sizeof event) == sizeof event) {
        news |= VHOST_MAY_HAVE_CHANGED;
        is_closed |= (event.mask & (IN_CLOSE | IN_Q_OVERFLOW)) != 0;
        if (event.mask & (IN_OPEN | IN_Q_OVERFLOW) && (is_closed || events->was_closed))
            news |= VHOST_MAY_BE_REPLACED;
        events->watch = event.mask & IN_IGNORED ? -1 : events->watch;
    }
    events->was_closed = is_closed;
    return news;
}
