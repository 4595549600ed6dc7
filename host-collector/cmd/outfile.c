#include "cmd/outfile.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"

/* A file that is there keeps its owner and its mode, and a link to it stays a link. */
static int find_path(struct outfile *outfile, struct stat *existing, struct error *error)
{
    const char *typed = outfile->typed;
    if (stat(typed, existing) < 0) {
        if (errno != ENOENT)
            return error_errno(error, errno, "cannot write to %s", typed);
        mode_t mask = umask(0);
        umask(mask);
        *existing = (struct stat){.st_mode = 0666 & ~mask, .st_uid = (uid_t)-1, .st_gid = (gid_t)-1};
        file_sudo_owner(&existing->st_uid, &existing->st_gid);
        TEXT_COPY(outfile->path, typed);
        return 0;
    }
    if (!S_ISREG(existing->st_mode))
        return error_set(error, "cannot write to %s: it is not a regular file", typed);
    if (faccessat(AT_FDCWD, typed, W_OK, AT_EACCESS) < 0 || !realpath(typed, outfile->path))
        return error_errno(error, errno, "cannot write to %s", typed);
    return 0;
}

static int create_temporary(struct outfile *outfile, const struct stat *existing, struct error *error)
{
    const char *path = outfile->path, *slash = strrchr(path, '/');
    TEXT_FORMAT(outfile->temporary, "%.*s.vmperf-XXXXXX", slash ? (int)(slash + 1 - path) : 0, path);
    int fd = mkostemp(outfile->temporary, O_CLOEXEC);
    if (fd < 0)
        return error_errno(error, errno, "cannot write to %s", outfile->typed);
    /* Only root may give a file away; anyone else's becomes their own. */
    bool given = fchown(fd, existing->st_uid, existing->st_gid) == 0;
    fchmod(fd, existing->st_mode & (given ? 0777 : 0666));
    outfile->file = fdopen(fd, "w");
    return 0;
}

int outfile_open(struct outfile *outfile, const char *path, const struct flame_format *format,
                 struct error *error)
{
    *outfile = (struct outfile){.format = format, .typed = path};
    struct stat existing;
    if (find_path(outfile, &existing, error) < 0 || create_temporary(outfile, &existing, error) < 0)
        return -1;
    TEXT_FORMAT(outfile->partial, "%.*s.partial%s", (int)(strlen(path) - strlen(format->ending)), path,
                format->ending);
    struct broker_file *actions = outfile->actions;
    actions[OUTFILE_REPLACE] = (struct broker_file){BROKER_FILE_RENAME, outfile->temporary, outfile->path};
    actions[OUTFILE_KEEP_PARTIAL] =
        (struct broker_file){BROKER_FILE_RENAME, outfile->temporary, outfile->partial};
    actions[OUTFILE_DISCARD] = (struct broker_file){BROKER_FILE_REMOVE, outfile->temporary, NULL};
    return 0;
}

int outfile_write(struct outfile *outfile, struct broker *broker, const struct report *report,
                  enum outfile_action action, struct error *error)
{
    FILE *file = outfile->file;
    outfile->format->write(file, report);
    if (fflush(file) != 0 || ferror(file) || fsync(fileno(file)) < 0)
        return error_errno(error, errno, "cannot write to %s", outfile->typed);
    int renamed = broker_file(broker, action, error);
    if (renamed < 0)
        error_prepend(error, "the profile is left in %s", outfile->temporary);
    outfile->temporary[0] = '\0';
    return renamed;
}

void outfile_close(struct outfile *outfile, struct broker *broker)
{
    if (outfile->file)
        fclose(outfile->file);
    if (outfile->temporary[0] && (!broker || broker_file(broker, OUTFILE_DISCARD, NULL) < 0))
        unlink(outfile->temporary);
}
