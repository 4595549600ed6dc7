#include "privileged/discover/vm_descriptors.h"

#include <fcntl.h>
#include <linux/kcmp.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/backoff.h"
#include "base/file.h"
#include "base/parse.h"
#include "base/scope.h"
#include "base/text.h"

enum {
    LINK_SIZE = 256,
    MISC_DEVICE_MAJOR = 10,
    VHOST_VSOCK_DEVICE_MINOR = 241,
};

static const char vm_link[] = "anon_inode:kvm-vm";

static bool read_link(int directory, const char *name, char link[LINK_SIZE])
{
    ssize_t length = readlinkat(directory, name, link, LINK_SIZE - 1);
    link[MAX(length, 0)] = '\0';
    return length > 0;
}

int vm_descriptors_open(pid_t pid)
{
    char path[32];
    TEXT_FORMAT(path, "/proc/%d/fd", pid);
    return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

bool vm_descriptor_is_vm(int directory, int fd)
{
    char name[16], link[LINK_SIZE];
    TEXT_FORMAT(name, "%d", fd);
    return read_link(directory, name, link) && text_equal(link, vm_link);
}

/* Anyone can give a file that name, so the device number decides. A stalled file system must not stall us. */
bool vm_descriptor_is_vhost_vsock(int directory, int fd)
{
    char name[16];
    TEXT_FORMAT(name, "%d", fd);
    struct statx status;
    return statx(directory, name, AT_STATX_DONT_SYNC, STATX_TYPE, &status) == 0 && S_ISCHR(status.stx_mode) &&
           status.stx_rdev_major == MISC_DEVICE_MAJOR && status.stx_rdev_minor == VHOST_VSOCK_DEVICE_MINOR;
}

static bool is_inherited(pid_t pid, pid_t parent, int fd)
{
    return parent > 0 && syscall(SYS_kcmp, pid, parent, KCMP_FILE, fd, fd) == 0;
}

static int compare_vcpus(const void *left, const void *right)
{
    const struct vcpu_descriptor *a = left, *b = right;
    return a->kvm_id != b->kvm_id ? (a->kvm_id < b->kvm_id ? -1 : 1) : a->fd - b->fd;
}

static void order_vcpus(struct vm_descriptors *descriptors)
{
    VEC_SORT(&descriptors->vcpus, compare_vcpus);
    size_t kept = 0;
    VEC_EACH(vcpu, &descriptors->vcpus) {
        if (!kept || descriptors->vcpus.items[kept - 1].kvm_id != vcpu->kvm_id)
            descriptors->vcpus.items[kept++] = *vcpu;
    }
    descriptors->vcpus.count = kept;
}

static void note_device(struct vm_descriptors *descriptors, int directory, int fd, const char *link)
{
    descriptors->has_kvm |= text_equal(link, "/dev/kvm");
    if (strstr(link, "/vhost-vsock") && vm_descriptor_is_vhost_vsock(directory, fd))
        descriptors->vhost_vsock_fd = fd;
}

int vm_descriptors_read(pid_t pid, pid_t parent, struct vm_descriptors *descriptors)
{
    *descriptors = (struct vm_descriptors){.vm_fd = -1, .vhost_vsock_fd = -1};
    AUTO_CLOSE int opened = vm_descriptors_open(pid);
    AUTO_CLOSEDIR DIR *listing = opened < 0 ? NULL : fdopendir(opened);
    if (!listing)
        return -1;
    int directory = scope_take_fd(&opened);

    for (const struct dirent *entry; (entry = readdir(listing));) {
        uint64_t fd, id;
        char link[LINK_SIZE];
        if (!parse_u64(entry->d_name, &fd))
            continue;
        /* The list can be open to us while the links are not. */
        if (!read_link(directory, entry->d_name, link) &&
            (errno_is_transient(errno) || (errno == EACCES && !descriptors->count)))
            return -1;
        descriptors->count++;
        const char *vcpu = text_after(link, "anon_inode:kvm-vcpu:");
        if (vcpu && parse_u64(vcpu, &id))
            VEC_PUSH(&descriptors->vcpus, ((struct vcpu_descriptor){(int)fd, (uint32_t)id}));
        else if (text_equal(link, vm_link) && !is_inherited(pid, parent, (int)fd))
            descriptors->vm_fd = (int)fd;
        else if (link[0] == '/')
            note_device(descriptors, directory, (int)fd, link);
    }
    order_vcpus(descriptors);
    return 0;
}

void vm_descriptors_deinit(struct vm_descriptors *descriptors)
{
    VEC_FREE(&descriptors->vcpus);
}
