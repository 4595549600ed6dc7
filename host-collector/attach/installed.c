#include "attach/installed.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

int installed_program(const char *name, char path[PATH_MAX], struct error *error)
{
    char own[PATH_MAX] = "";
    char *slash = readlink("/proc/self/exe", own, sizeof own - 1) > 0 ? strrchr(own, '/') : NULL;
    if (!slash)
        return error_errno(error, errno, "/proc/self/exe");
    *slash = '\0';
    const char *parent = strrchr(own, '/');
    int prefix = parent ? (int)(parent - own) : 0;
    if (text_format(path, PATH_MAX, "%.*s/libexec/vmperf/%s", prefix, own, name) && file_exists("%s", path))
        return 0;
    if (text_format(path, PATH_MAX, "%s/%s", own, name) && file_exists("%s", path))
        return 0;
    return error_set(error, "there is no %s in %s or %.*s/libexec/vmperf", name, own, prefix, own);
}
