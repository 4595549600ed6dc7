#include "privileged/discover/kvm_events.h"

#include <limits.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/parse.h"
#include "base/scope.h"
#include "base/text.h"

enum {
    KERNEL_GROUP = 1,
    FIRST_WORD = 0x6368616e, /* "chan", of "change@" */
};

int kvm_events_open(void)
{
    AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_KOBJECT_UEVENT);
    if (fd < 0)
        return -1;
    /* Devices that come and go, as containers' do, would crowd KVM's events out of the queue. */
    struct sock_filter only_changes[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, FIRST_WORD, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct sock_fprog filter = {ARRAY_COUNT(only_changes), only_changes};
    setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter);

    struct sockaddr_nl address = {.nl_family = AF_NETLINK, .nl_groups = KERNEL_GROUP};
    return bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ? -1 : scope_take_fd(&fd);
}

/* The first namespaces have fixed inode numbers. A kernel without a kind of namespace has no file for it. */
static bool is_in_first_namespace(const char *path, ino_t first)
{
    struct stat status;
    return stat(path, &status) == 0 ? status.st_ino == first : errno == ENOENT;
}

bool kvm_events_are_dependable(void)
{
    return is_in_first_namespace("/proc/self/ns/pid", 0xeffffffc) &&
           is_in_first_namespace("/proc/self/ns/user", 0xeffffffd);
}

pid_t kvm_events_parse(const char *bytes, size_t size)
{
    bool of_kvm = false, created = false;
    uint64_t thread = 0;
    for (const char *end; size && (end = memchr(bytes, '\0', size));
         size -= end + 1 - bytes, bytes = end + 1) {
        const char *number = text_after(bytes, "PID=");
        of_kvm |= text_equal(bytes, "DEVNAME=kvm");
        created |= text_equal(bytes, "EVENT=create");
        if (number && !parse_u64(number, &thread))
            return 0;
    }
    return of_kvm && created && thread <= INT_MAX ? (pid_t)thread : 0;
}

bool kvm_events_take(int fd, int_vec *threads)
{
    bool whole = true;
    for (;;) {
        char message[2048];
        ssize_t size = recv(fd, message, sizeof message, 0);
        if (size < 0 && errno != ENOBUFS)
            return whole;
        whole &= size >= 0;
        pid_t thread = size > 0 ? kvm_events_parse(message, (size_t)size) : 0;
        if (thread)
            VEC_PUSH(threads, thread);
    }
}
