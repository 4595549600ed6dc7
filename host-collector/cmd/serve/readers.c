#include "cmd/serve/readers.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <nss.h>
#include <pwd.h>
#include <sys/auxv.h>

#include "base/clock.h"
#include "base/parse.h"
#include "base/safe_path.h"
#include "base/scope.h"
#include "base/text.h"

#define PROMETHEUS_USER "prometheus"

int user_names_parse(user_name_vec *users, const char *list, struct error *error)
{
    for (const char *next = list + strspn(list, ", \t"); *next; next += strspn(next, ", \t")) {
        int length = (int)strcspn(next, ", \t");
        struct user_name *user = VEC_ADD(users);
        if (!TEXT_FORMAT(user->text, "%.*s", length, next))
            return error_set(error, "\"%.100s\" is too long for a user's name", next);
        next += length;
    }
    return 0;
}

static bool look_up(const char *name, uid_t *user)
{
    uint64_t number;
    if (parse_u64(name, &number) && number < UINT32_MAX) {
        *user = (uid_t)number;
        return true;
    }
    /* A static program has no loader, and must not load the modules of another C library than its own. */
    if (!getauxval(AT_BASE))
        __nss_configure_lookup("passwd", "files");
    struct passwd entry, *found;
    char buffer[4096];
    if (getpwnam_r(name, &entry, buffer, sizeof buffer, &found) != 0 || !found)
        return false;
    *user = entry.pw_uid;
    return true;
}

int user_names_check(const user_name_vec *users, struct error *error)
{
    VEC_EACH(user, users)
        if (!look_up(user->text, &(uid_t){0}))
            return error_set(error, "allow-user: this host has no user \"%s\"; a user's number works too",
                             user->text);
    return 0;
}

static void look_up_users(struct readers *readers)
{
    uid_t user;
    readers->looked_up_ns = clock_monotonic_ns();
    readers->known.count = 0;
    if (look_up(PROMETHEUS_USER, &user))
        VEC_PUSH(&readers->known, (int)user);
    VEC_EACH(name, readers->named)
        if (look_up(name->text, &user))
            VEC_PUSH(&readers->known, (int)user);
}

int readers_init(struct readers *readers, const user_name_vec *named, struct broker_plan *plan,
                 struct error *error)
{
    *readers = (struct readers){.named = named, .starter = getuid()};
    sudo_caller(&readers->sudo_caller, &(gid_t){0});
    look_up_users(readers);
    plan->allows[REQUEST_CHECK_CLIENT] = true;
    readers->sockets = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    return readers->sockets < 0 ? error_errno(error, errno, "cannot ask the kernel who a client is") : 0;
}

void readers_deinit(struct readers *readers)
{
    scope_close(&readers->sockets);
    VEC_FREE(&readers->known);
}

static void describe_end(const struct sockaddr_storage *address, uint16_t *port, uint32_t host[4])
{
    struct sockaddr_in four;
    struct sockaddr_in6 six;
    memcpy(&four, address, sizeof four);
    memcpy(&six, address, sizeof six);
    *port = address->ss_family == AF_INET ? four.sin_port : six.sin6_port;
    if (address->ss_family == AF_INET)
        host[0] = four.sin_addr.s_addr;
    else
        memcpy(host, &six.sin6_addr, sizeof six.sin6_addr);
}

/* The socket at the other end. The kernel calls one that has been closed root's, but gives it no inode. */
static bool find_peer(const struct readers *readers, int client, struct inet_diag_msg *peer)
{
    struct sockaddr_storage ours = {0}, theirs = {0};
    if (getsockname(client, (struct sockaddr *)&ours, &(socklen_t){sizeof ours}) < 0 ||
        getpeername(client, (struct sockaddr *)&theirs, &(socklen_t){sizeof theirs}) < 0)
        return false;
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        {sizeof request, SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST},
        {(uint8_t)ours.ss_family, IPPROTO_TCP, .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
    struct inet_diag_sockid *id = &request.body.id;
    describe_end(&theirs, &id->idiag_sport, id->idiag_src);
    describe_end(&ours, &id->idiag_dport, id->idiag_dst);
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } reply;
    /* The kernel has answered by the time that send returns. */
    if (send(readers->sockets, &request, sizeof request, 0) < 0 ||
        recv(readers->sockets, &reply, sizeof reply, MSG_DONTWAIT) != sizeof reply)
        return false;
    *peer = reply.body;
    return reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY && peer->idiag_inode &&
           peer->id.idiag_dport == id->idiag_dport;
}

static bool is_known(const struct readers *readers, uid_t user)
{
    VEC_EACH(known, &readers->known)
        if ((uid_t)*known == user)
            return true;
    return user == 0 || user == readers->starter || user == readers->sudo_caller;
}

int readers_admit(void *context, int client, struct error *error)
{
    struct readers *readers = context;
    struct inet_diag_msg peer;
    if (!find_peer(readers, client, &peer))
        return error_set(error, "vmperf cannot tell which user of this host has made this connection. It "
                                "needs the kernel module tcp_diag.");
    /* Prometheus may have been installed since the last look. */
    if (!is_known(readers, peer.idiag_uid) && clock_monotonic_ns() - readers->looked_up_ns >= NS_PER_SECOND)
        look_up_users(readers);
    if (!is_known(readers, peer.idiag_uid))
        return error_set(
            error,
            "vmperf answers only root, the user who started it, and " PROMETHEUS_USER ". To admit "
            "another user, name it in allow-user under [serve] in the settings file, or in --allow-user.");
    const struct broker_request request = {REQUEST_CHECK_CLIENT, .index = peer.idiag_uid,
                                           .value = peer.idiag_inode};
    return broker_call(readers->broker, request, NULL, error) < 0
               ? error_prefix(error, "vmperf does not answer")
               : 0;
}
