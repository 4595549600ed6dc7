#include "system/container_files.h"

#include <jansson.h>
#include <limits.h>

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"

#define HEX_DIGITS "0123456789abcdef"

enum {
    ID_LENGTH = CONTAINER_ID_SIZE - 1,
    /* The UID of a static pod is a hash without dashes. */
    UID_LENGTH_MIN = 32,
    UID_LENGTH_MAX = 36,
    JSON_SIZE_MAX = 4 << 20,
};

/* "podUID", or "kubepods-burstable-podUID.slice" with underscores for the UID's dashes. */
static bool parse_pod(const char *folder, struct container_id *id)
{
    const char *last = strrchr(folder, '-');
    bool is_slice = last && text_ends_with(folder, ".slice");
    const char *uid = text_after(is_slice ? last + 1 : folder, "pod");
    size_t length = uid ? strspn(uid, HEX_DIGITS "-_") : 0;
    if (length < UID_LENGTH_MIN || length > UID_LENGTH_MAX ||
        !text_equal(uid + length, is_slice ? ".slice" : ""))
        return false;
    *id = (struct container_id){.is_pod = true};
    for (size_t i = 0; i < length; i++)
        id->text[i] = (char)(uid[i] == '_' ? '-' : uid[i]);
    return true;
}

/* A container's monitor is in "libpod-conmon-ID" or "crio-conmon-ID", and is not a part of it. */
bool container_id_of_cgroup(const char *folder, struct container_id *id)
{
    static const char *const prefixes[] = {"", "docker-", "libpod-", "cri-containerd-", "crio-", "nerdctl-"};
    for (size_t i = 0; i < ARRAY_COUNT(prefixes); i++) {
        const char *digits = text_after(folder, prefixes[i]);
        if (digits && strspn(digits, HEX_DIGITS) == ID_LENGTH &&
            (!digits[ID_LENGTH] || text_equal(digits + ID_LENGTH, ".scope"))) {
            *id = (struct container_id){0};
            memcpy(id->text, digits, ID_LENGTH);
            return true;
        }
    }
    return parse_pod(folder, id);
}

static json_t *load(const char *path)
{
    byte_vec text = {0};
    json_t *json = file_read_all(&text, JSON_SIZE_MAX, "%s", path) == 0
                       ? json_loadb((const char *)text.items, text.count, 0, NULL)
                       : NULL;
    VEC_FREE(&text);
    return json;
}

static bool take_string(const json_t *string, char name[CONTAINER_NAME_SIZE])
{
    const char *text = json_is_string(string) ? json_string_value(string) : "";
    text_clean(name, CONTAINER_NAME_SIZE, text + (text[0] == '/'));
    return name[0];
}

/* /var/log/pods/NAMESPACE_POD_UID, and /var/log/containers/POD_NAMESPACE_CONTAINER-ID.log. */
static bool ask_kubelet(const char *root, const struct container_id *id, char name[CONTAINER_NAME_SIZE])
{
    char path[PATH_MAX], end[CONTAINER_ID_SIZE + 8];
    TEXT_FORMAT(path, "%s/var/log/%s", root, id->is_pod ? "pods" : "containers");
    TEXT_FORMAT(end, "%c%s%s", id->is_pod ? '_' : '-', id->text, id->is_pod ? "" : ".log");
    AUTO_CLOSEDIR DIR *folder = opendir(path);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        char start[NAME_MAX + 1], *last;
        if (!text_ends_with(entry->d_name, end))
            continue;
        TEXT_FORMAT(start, "%.*s", (int)(strlen(entry->d_name) - strlen(end)), entry->d_name);
        if (!(last = strrchr(start, '_')))
            continue;
        *last = '/';
        text_clean(name, CONTAINER_NAME_SIZE, id->is_pod ? start : last + 1);
        return name[0];
    }
    return false;
}

static bool ask_docker(const char *root, const char *id, char name[CONTAINER_NAME_SIZE])
{
    char path[PATH_MAX];
    TEXT_FORMAT(path, "%s/etc/docker/daemon.json", root);
    json_auto_t *settings = load(path);
    const char *data = json_string_value(json_object_get(settings, "data-root"));
    TEXT_FORMAT(path, "%s%s/containers/%s/config.v2.json", root, data ? data : "/var/lib/docker", id);
    json_auto_t *config = load(path);
    return take_string(json_object_get(config, "Name"), name);
}

/* Podman and CRI-O share this library. Each storage driver has a folder. */
static bool ask_container_storage(const char *root, const char *id, char name[CONTAINER_NAME_SIZE])
{
    static const char *const drivers[] = {"overlay", "vfs", "btrfs", "zfs"};
    static const char *const files[] = {"containers.json", "volatile-containers.json"};
    for (size_t i = 0; i < ARRAY_COUNT(drivers) * ARRAY_COUNT(files); i++) {
        char path[PATH_MAX];
        TEXT_FORMAT(path, "%s/var/lib/containers/storage/%s-containers/%s", root,
                    drivers[i / ARRAY_COUNT(files)], files[i % ARRAY_COUNT(files)]);
        json_auto_t *containers = load(path);
        for (size_t index = 0; index < json_array_size(containers); index++) {
            const json_t *container = json_array_get(containers, index);
            const char *own = json_string_value(json_object_get(container, "id"));
            if (own && text_equal(own, id))
                return take_string(json_array_get(json_object_get(container, "names"), 0), name);
        }
    }
    return false;
}

static bool ask_containerd(const char *root, const char *id, char name[CONTAINER_NAME_SIZE])
{
    char tasks[PATH_MAX], path[PATH_MAX];
    TEXT_FORMAT(tasks, "%s/run/containerd/io.containerd.runtime.v2.task", root);
    AUTO_CLOSEDIR DIR *namespaces = opendir(tasks);
    for (const struct dirent *entry; namespaces && (entry = readdir(namespaces));) {
        TEXT_FORMAT(path, "%s/%s/%s/config.json", tasks, entry->d_name, id);
        json_auto_t *config = load(path);
        const json_t *annotations = json_object_get(config, "annotations");
        if (take_string(json_object_get(annotations, "nerdctl/name"), name) ||
            take_string(json_object_get(annotations, "io.kubernetes.cri.container-name"), name))
            return true;
    }
    return false;
}

bool container_files_find_name(const char *root, const struct container_id *id,
                               char name[CONTAINER_NAME_SIZE])
{
    name[0] = '\0';
    return ask_kubelet(root, id, name) ||
           (!id->is_pod && (ask_docker(root, id->text, name) || ask_container_storage(root, id->text, name) ||
                            ask_containerd(root, id->text, name)));
}
