#include "serve.h"

#include <limits.h>
#include <malloc.h>
#include <sys/resource.h>

#include "base/command.h"
#include "base/options.h"
#include "base/parse.h"
#include "base/proc.h"
#include "check/check.h"
#include "count/service.h"
#include "privileges/capability.h"
#include "profile/service.h"
#include "server/access.h"
#include "server/server.h"
#include "timeline/service.h"

enum {
    OPTION_LISTEN,
    OPTION_FD,
    OPTION_ANY_HOST_PORT,
    OPTION_NO_PROFILE
};

static const struct option_spec specs[] = {
    {OPTION_LISTEN, 0, "listen", "ADDRESS", "vsock:PORT or unix:PATH (default: vsock:817)"},
    {OPTION_FD, 0, "fd", "N",
     "use an inherited socket: serve a connected one until it\ncloses, or accept on a listening one"},
    {OPTION_ANY_HOST_PORT, 0, "any-host-port", NULL,
     "accept the host from any source port, not only below 1024;\nfor Firecracker and Cloud Hypervisor, "
     "where the permissions\nof the VMM's socket file control access. It is on by itself\nwhere the firmware "
     "names one of those"},
    {OPTION_NO_PROFILE, 0, "no-profile", NULL, "refuse to sample stacks"},
    {0},
};

struct serve_options {
    struct server_options server;
    bool listen_given;
    bool no_profile;
};

static int apply_option(void *target, int id, const char *value, struct error *error)
{
    struct serve_options *options = target;
    uint64_t fd;
    switch (id) {
    case OPTION_LISTEN:
        if (options->listen_given)
            return error_set(error, "--listen can be given only once");
        options->listen_given = true;
        if (address_parse_listen(value, &options->server.address, error) < 0)
            return -1;
        break;
    case OPTION_FD:
        if (parse_in_range("--fd", value, 0, INT_MAX, &fd, error) < 0)
            return -1;
        options->server.fd = (int)fd;
        break;
    case OPTION_ANY_HOST_PORT:
        options->server.any_host_port = true;
        break;
    default:
        options->no_profile = true;
    }
    if (options->listen_given && options->server.fd >= 0)
        return error_set(error, "--listen and --fd cannot be given together");
    return 0;
}

/* The reason for each is in package/vmperf-agent.service. */
static uint64_t needed_capabilities(bool profiles)
{
    uint64_t counting = CAPABILITY(CAP_SYS_ADMIN) | CAPABILITY(CAP_PERFMON) | CAPABILITY(CAP_SYS_PTRACE) |
                        CAPABILITY(CAP_DAC_READ_SEARCH) | CAPABILITY(CAP_SYSLOG) | CAPABILITY(CAP_IPC_LOCK);
    uint64_t for_the_symbolizer = CAPABILITY(CAP_SETUID) | CAPABILITY(CAP_SETGID) | CAPABILITY(CAP_KILL);
    return profiles ? counting | for_the_symbolizer : counting;
}

/* Before Linux 5.11, BPF maps count as locked memory. Raising the hard limit takes a capability that is
 * dropped later. */
static void raise_locked_memory_limit(void)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    if (setrlimit(RLIMIT_MEMLOCK, &limit) < 0 && getrlimit(RLIMIT_MEMLOCK, &limit) == 0)
        setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

int agent_serve_command(int argc, char **argv)
{
    struct serve_options chosen = {
        .server = {.address = {.kind = ADDRESS_VSOCK, .port = ADDRESS_DEFAULT_PORT}, .fd = -1},
    };
    const struct option_group group = {"Options", specs, apply_option, &chosen};
    struct options options = {
        .usage =
            "vmperf-agent serve [--listen vsock:PORT | unix:PATH | --fd N] [--any-host-port] [--no-profile]",
        .about =
            "Waits for vmperf on the host to connect, and counts the processes that it selects. It "
            "answers\nonly a privileged user of the host, and does nothing while no collector is connected.",
        .groups = &group,
        .group_count = 1,
    };
    int status;
    if (!options_parse(&options, argc, argv, &status))
        return status;

    const struct service *const services[] = {
        &count_service,
        &facts_service,
        &events_service,
        &machine_service,
        &timeline_service,
        chosen.no_profile ? NULL : &profile_service,
        NULL,
    };
    if (chosen.no_profile)
        count_service_forbid_stacks();
    chosen.server.services = services;
    chosen.server.capabilities = needed_capabilities(!chosen.no_profile);
    chosen.server.any_host_port |= access_vmm_guards_socket("");
    /* malloc_trim does not shrink the heaps of other threads, and those are the ones that load BPF. */
    mallopt(M_ARENA_MAX, 1);
    proc_raise_fd_limit();
    raise_locked_memory_limit();
    struct error error;
    return server_run(&chosen.server, &error) < 0 ? command_fail(STATUS_FAILED, &error) : STATUS_OK;
}
