#include "privileged/discover/vmm_arguments.h"

#include <ctype.h>
#include <jansson.h>

#include "base/map.h"
#include "base/parse.h"
#include "base/scope.h"
#include "base/text.h"
#include "io/address.h"
#include "privileged/discover/qemu_arguments.h"

typedef VEC(const char *) word_vec;

const char *vmm_kind_name(enum vmm_kind kind)
{
    static const char *const names[] = {"unknown", "qemu", "firecracker", "cloud-hypervisor"};
    return names[kind];
}

void vmm_arguments_set_uuid(struct vmm_arguments *arguments, const char *text)
{
    static const char nil[] = "00000000-0000-0000-0000-000000000000";
    if (strlen(text) != sizeof nil - 1 || text_equal(text, nil))
        return;
    for (size_t i = 0; nil[i]; i++) {
        if (nil[i] == '-' ? text[i] != '-' : !isxdigit((unsigned char)text[i]))
            return;
    }
    for (size_t i = 0; i < sizeof nil; i++)
        arguments->uuid[i] = (char)tolower((unsigned char)text[i]);
}

void vmm_arguments_set_cid(struct vmm_arguments *arguments, uint64_t cid)
{
    if (cid >= ADDRESS_FIRST_GUEST_CID && cid < UINT32_MAX)
        arguments->cid = (uint32_t)cid;
}

/* The value of "--flag VALUE" or "--flag=VALUE", or NULL. A flag that ends the line has an empty one. */
static const char *find_flag(const word_vec *words, const char *flag)
{
    for (size_t i = 1; i < words->count; i++) {
        const char *rest = text_after(words->items[i], flag);
        if (rest && *rest == '=')
            return rest + 1;
        if (rest && !*rest)
            return i + 1 < words->count ? words->items[i + 1] : "";
    }
    return NULL;
}

/* A path that was cut would name another file. */
static bool set_path(char path[VMM_PATH_SIZE], const char *text)
{
    if (!text || !text_copy(path, VMM_PATH_SIZE, text))
        path[0] = '\0';
    return path[0];
}

static void parse_firecracker(const word_vec *words, struct vmm_arguments *arguments)
{
    const char *id = find_flag(words, "--id");
    if (id && !text_equal(id, "anonymous-instance")) {
        TEXT_COPY(arguments->own_id, id);
        TEXT_COPY(arguments->name, id);
    }
    set_path(arguments->config_path, find_flag(words, "--config-file"));
    arguments->vsock = VM_VSOCK_HIDDEN; /* its API can add a device */
}

void vmm_arguments_add_firecracker_config(const void *bytes, size_t size, struct vmm_arguments *arguments)
{
    json_t *config = json_loadb(bytes, size, 0, NULL);
    const json_t *vsock = json_object_get(config, "vsock");
    if (set_path(arguments->socket_path, json_string_value(json_object_get(vsock, "uds_path")))) {
        arguments->vsock = VM_VSOCK_HYBRID;
        vmm_arguments_set_cid(arguments, (uint64_t)json_integer_value(json_object_get(vsock, "guest_cid")));
    } else if (json_is_object(config) && !json_is_object(vsock)) {
        arguments->vsock = VM_VSOCK_NONE; /* a VM that boots from a file takes no device afterwards */
    }
    json_decref(config);
}

/* Cloud Hypervisor's "key=value,key=value", in which double quotes protect commas. */
static bool get_parameter(const char *list, const char *key, char *value, size_t size)
{
    while (list && *list) {
        list += strspn(list, " ");
        const char *rest = text_after(list, key);
        bool wanted = rest && *rest == '=', quoted = false;
        size_t length = 0;
        for (list = wanted ? rest + 1 : list; *list && (quoted || *list != ','); list++) {
            if (*list == '"')
                quoted = !quoted;
            else if (wanted && length + 1 < size)
                value[length++] = *list;
        }
        if (wanted) {
            value[length] = '\0';
            return true;
        }
        list += *list == ',';
    }
    return false;
}

static void parse_cloud_hypervisor(const word_vec *words, struct vmm_arguments *arguments)
{
    char value[VMM_PATH_SIZE + 1];
    if (get_parameter(find_flag(words, "--platform"), "uuid", value, sizeof value))
        vmm_arguments_set_uuid(arguments, value);

    const char *vsock = find_flag(words, "--vsock");
    uint64_t cid;
    if (get_parameter(vsock, "cid", value, sizeof value) && parse_u64(value, &cid))
        vmm_arguments_set_cid(arguments, cid);
    if (get_parameter(vsock, "socket", value, sizeof value) && set_path(arguments->socket_path, value))
        arguments->vsock = VM_VSOCK_HYBRID;
    else if (vsock || find_flag(words, "--api-socket") || find_flag(words, "--restore"))
        arguments->vsock = VM_VSOCK_HIDDEN;
}

/* Products rename their VMM, so the flags that only one of them has count as much as the name. */
static enum vmm_kind recognise(const word_vec *words, const char *program)
{
    if (text_after(program, "qemu") || text_equal(program, "kvm"))
        return VMM_QEMU;
    if (text_after(program, "firecracker"))
        return VMM_FIRECRACKER;
    if (text_after(program, "cloud-hypervisor"))
        return VMM_CLOUD_HYPERVISOR;
    if (qemu_arguments_recognise(words->items, words->count))
        return VMM_QEMU;
    if (find_flag(words, "--api-sock") || find_flag(words, "--start-time-us") ||
        (find_flag(words, "--no-api") && find_flag(words, "--config-file")))
        return VMM_FIRECRACKER;
    char value[2];
    if (find_flag(words, "--api-socket") || get_parameter(find_flag(words, "--cpus"), "boot", value, 2) ||
        get_parameter(find_flag(words, "--vsock"), "socket", value, 2))
        return VMM_CLOUD_HYPERVISOR;
    return VMM_UNKNOWN;
}

void vmm_arguments_parse(const void *bytes, size_t size, struct vmm_arguments *arguments)
{
    *arguments = (struct vmm_arguments){.hash = map_hash(MAP_HASH_START, bytes, size)};
    if (!size)
        return;
    AUTO_FREE char *text = memory_allocate(size + 1, 1);
    memcpy(text, bytes, size);
    word_vec words = {0};
    for (const char *word = text; word < text + size; word += strlen(word) + 1)
        VEC_PUSH(&words, word);

    const char *slash = strrchr(text, '/');
    TEXT_COPY(arguments->program, slash ? slash + 1 : text);
    arguments->kind = recognise(&words, arguments->program);
    if (arguments->kind == VMM_QEMU)
        qemu_arguments_parse(words.items, words.count, arguments);
    else if (arguments->kind == VMM_FIRECRACKER)
        parse_firecracker(&words, arguments);
    else if (arguments->kind == VMM_CLOUD_HYPERVISOR)
        parse_cloud_hypervisor(&words, arguments);
    VEC_FREE(&words);
}
