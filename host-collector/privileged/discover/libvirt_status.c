#include "privileged/discover/libvirt_status.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include "base/backoff.h"
#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"
#include "parser/parser.h"

struct status_file {
    char *name;
    bool is_stale; /* it may have changed, or gone, since it was read */
    struct libvirt_domain domain;
};

struct libvirt_status {
    const char *folder;
    int inotify, watch; /* or -1 */
    bool needs_listing;
    bool has_stale_files;
    VEC(struct status_file) files;
};

struct libvirt_status *libvirt_status_create(const char *folder)
{
    struct libvirt_status *status = NEW(struct libvirt_status);
    *status = (struct libvirt_status){.folder = folder, .inotify = -1, .watch = -1};
    return status;
}

void libvirt_status_destroy(struct libvirt_status *status)
{
    if (!status)
        return;
    scope_close(&status->inotify);
    VEC_EACH(file, &status->files)
        free(file->name);
    VEC_FREE(&status->files);
    free(status);
}

static void mark_stale(struct libvirt_status *status, const char *name)
{
    if (!text_ends_with(name, ".xml"))
        return;
    status->has_stale_files = true;
    VEC_EACH(file, &status->files) {
        if (text_equal(file->name, name)) {
            file->is_stale = true;
            return;
        }
    }
    VEC_PUSH(&status->files, ((struct status_file){.name = memory_copy_string(name), .is_stale = true}));
}

static void take_events(struct libvirt_status *status)
{
    char buffer[4096] __attribute__((aligned(__alignof__(struct inotify_event))));
    for (ssize_t size; status->watch >= 0 && (size = read(status->inotify, buffer, sizeof buffer)) > 0;) {
        for (const char *next = buffer; next < buffer + size;) {
            const struct inotify_event *event = (const void *)next;
            if (event->len)
                mark_stale(status, event->name);
            status->needs_listing |= (event->mask & (IN_Q_OVERFLOW | IN_IGNORED)) != 0;
            status->watch = event->mask & IN_IGNORED ? -1 : status->watch;
            next += sizeof *event + event->len;
        }
    }
}

/* If the host has run out of inotify instances, every refresh reads all the files. */
static void start_watching(struct libvirt_status *status)
{
    if (!file_exists("%s", status->folder))
        return;
    if (status->inotify < 0)
        status->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    status->watch = inotify_add_watch(status->inotify, status->folder, IN_CLOSE_WRITE | IN_MOVE | IN_DELETE);
    status->needs_listing = true;
}

static void list_files(struct libvirt_status *status)
{
    AUTO_CLOSEDIR DIR *listing = opendir(status->folder);
    status->needs_listing = !listing && errno_is_transient(errno);
    VEC_EACH(file, &status->files)
        status->has_stale_files = file->is_stale = true;
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        mark_stale(status, entry->d_name);
}

/* Leaves the domain empty if the file is not a status file of root's. Fails with errno set if it cannot be
 * read. */
static int read_domain(const char *folder, const char *name, struct libvirt_domain *domain)
{
    char path[PATH_MAX];
    TEXT_FORMAT(path, "%s/%s", folder, name);
    memset(domain, 0, sizeof *domain);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat file;
    if (fd < 0 || fstat(fd, &file) < 0)
        return -1;
    if (!S_ISREG(file.st_mode) || file.st_uid != 0 || file.st_mode & (S_IWGRP | S_IWOTH))
        return 0;
    struct parsed parsed = {0};
    struct error error;
    int result = parser_run(PARSE_DOMAIN, scope_take_fd(&fd), &parsed, &error);
    *domain = parsed.domain;
    errno = result < 0 ? error.code : 0;
    return errno ? -1 : 0;
}

/* Returns false if the file has gone. */
static bool reread(struct libvirt_status *status, struct status_file *file, int_vec *changed_pids)
{
    struct libvirt_domain domain;
    bool is_readable = read_domain(status->folder, file->name, &domain) == 0;
    if (!is_readable && errno_is_transient(errno)) {
        status->has_stale_files = true;
        return true;
    }
    /* libvirt writes the file again for every job, and most jobs change nothing of ours. */
    const struct libvirt_domain *before = &file->domain;
    if (domain.pid != before->pid || domain.state != before->state || domain.cid != before->cid ||
        memcmp(&domain.disk_limits, &before->disk_limits, sizeof domain.disk_limits) != 0 ||
        !text_equal(domain.openstack_name, before->openstack_name)) {
        VEC_PUSH(changed_pids, (int)domain.pid);
        VEC_PUSH(changed_pids, (int)before->pid);
    }
    file->domain = domain;
    file->is_stale = false;
    return is_readable;
}

void libvirt_status_refresh(struct libvirt_status *status, int_vec *changed_pids)
{
    take_events(status);
    if (status->watch < 0)
        start_watching(status);
    if (status->needs_listing)
        list_files(status);
    if (!status->has_stale_files)
        return;
    status->has_stale_files = false;
    for (size_t i = status->files.count; i-- > 0;) {
        struct status_file *file = &status->files.items[i];
        if (file->is_stale && !reread(status, file, changed_pids)) {
            free(file->name);
            VEC_REMOVE(&status->files, i);
        }
    }
}

/* The pid alone is not enough: while the daemon is stopped, the file of a domain that has ended stays. */
const struct libvirt_domain *libvirt_status_find(const struct libvirt_status *status, uint32_t pid,
                                                 const char *uuid)
{
    VEC_EACH(file, &status->files) {
        if (file->domain.pid == pid && uuid[0] && text_equal(file->domain.uuid, uuid))
            return &file->domain;
    }
    return NULL;
}
