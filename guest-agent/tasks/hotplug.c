#include "tasks/hotplug.h"

#include <limits.h>
#include <linux/netlink.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/parse.h"
#include "base/proc.h"
#include "base/text.h"
#include "io/loop.h"

static size_t index_of(const int_vec *cpus, int cpu)
{
    size_t index = 0;
    while (index < cpus->count && cpus->items[index] != cpu)
        index++;
    return index;
}

void hotplug_check(struct hotplug *hotplug)
{
    int_vec now = {0};
    if (proc_online_cpus(&now) < 0) {
        VEC_FREE(&now);
        return;
    }
    VEC_EACH(cpu, &now)
        if (index_of(&hotplug->online, *cpu) == hotplug->online.count)
            hotplug->cpu_online(hotplug->context, *cpu);
    VEC_FREE(&hotplug->online);
    hotplug->online = now;
}

static void on_notification(uv_poll_t *poll, int status, int events)
{
    (void)events;
    struct hotplug *hotplug = poll->data;
    char message[256];
    for (ssize_t size; (size = recv(hotplug->fd, message, sizeof message - 1, 0)) > 0;) {
        message[size] = '\0';
        const char *number = text_after(message, "online@/devices/system/cpu/cpu");
        uint64_t cpu;
        if (!number || !parse_u64(number, &cpu) || cpu > INT_MAX)
            continue;
        if (index_of(&hotplug->online, (int)cpu) == hotplug->online.count)
            VEC_PUSH(&hotplug->online, (int)cpu);
        hotplug->cpu_online(hotplug->context, (int)cpu);
    }
    /* A socket overflow is reported as an error, which makes libuv stop polling. */
    if (status < 0)
        uv_poll_start(poll, UV_READABLE, on_notification);
}

void hotplug_init(struct hotplug *hotplug, uv_loop_t *loop, void (*cpu_online)(void *context, int cpu),
                  void *context)
{
    *hotplug = (struct hotplug){.cpu_online = cpu_online, .context = context};
    hotplug->fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_KOBJECT_UEVENT);
    struct sockaddr_nl kernel_group = {.nl_family = AF_NETLINK, .nl_groups = 1};
    if (hotplug->fd >= 0 && bind(hotplug->fd, (struct sockaddr *)&kernel_group, sizeof kernel_group) == 0)
        hotplug->poll = loop_poll_create(loop, hotplug->fd, UV_READABLE, on_notification, hotplug);
    proc_online_cpus(&hotplug->online);
}

void hotplug_deinit(struct hotplug *hotplug)
{
    loop_handle_destroy(hotplug->poll);
    if (hotplug->fd >= 0)
        close(hotplug->fd);
    VEC_FREE(&hotplug->online);
}
