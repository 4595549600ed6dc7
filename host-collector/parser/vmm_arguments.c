#include "parser/vmm_arguments.h"

#include <ctype.h>
#include <jansson.h>

#include "base/map.h"
#include "base/parse.h"
#include "base/scope.h"
#include "base/text.h"
#include "io/address.h"
#include "parser/qemu_arguments.h"

typedef VEC(const char *) word_vec;

const char *vmm_kind_name(enum vmm_kind kind)
{
    static const char *const names[] = {"unknown",          "qemu",   "firecracker",
                                        "cloud-hypervisor", "crosvm", "kvmtool"};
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

static bool set_cid(struct vmm_arguments *arguments, uint64_t cid)
{
    bool is_valid = cid >= ADDRESS_FIRST_GUEST_CID && cid < UINT32_MAX;
    if (is_valid)
        arguments->cid = (uint32_t)cid;
    return is_valid;
}

bool vmm_arguments_set_vhost_cid(struct vmm_arguments *arguments, uint64_t cid)
{
    if (!set_cid(arguments, cid))
        return false;
    arguments->vsock = VM_VSOCK_VHOST;
    return true;
}

bool vmm_arguments_set_path(char path[VMM_PATH_SIZE], const char *text)
{
    if (!text || !text_copy(path, VMM_PATH_SIZE, text))
        path[0] = '\0';
    return path[0];
}

void vmm_arguments_set_platform_name(struct vmm_arguments *arguments, const char *name, size_t length)
{
    if (arguments->name[0] || !length)
        return;
    TEXT_FORMAT(arguments->name, "%.*s", (int)MIN(length, VM_NAME_SIZE), name);
    arguments->name_replaces_executable = true;
}

bool vmm_path_folder(const char *path, const char *file, char folder[VM_NAME_SIZE])
{
    const char *end = strrchr(path, '/');
    if (!end || !text_equal(end + 1, file))
        return false;
    const char *slash = memrchr(path, '/', (size_t)(end - path));
    const char *start = slash ? slash + 1 : path;
    return start < end && text_format(folder, VM_NAME_SIZE, "%.*s", (int)(end - start), start);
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

static void parse_firecracker(const word_vec *words, struct vmm_arguments *arguments, struct vmm_files *files)
{
    const char *id = find_flag(words, "--id");
    if (id && !text_equal(id, "anonymous-instance")) {
        TEXT_COPY(arguments->own_id, id);
        TEXT_COPY(arguments->name, id);
    }
    vmm_arguments_set_path(files->configs[0], find_flag(words, "--config-file"));
    const char *api = find_flag(words, "--api-sock");
    if (!find_flag(words, "--no-api"))
        vmm_arguments_set_path(arguments->control_path, api ? api : "/run/firecracker.socket");
    arguments->vsock = VM_VSOCK_HIDDEN; /* its API can add a device */
}

static bool take_hybrid_device(const json_t *config, const char *path_key, const char *cid_key,
                               struct vmm_arguments *arguments)
{
    const json_t *vsock = json_object_get(config, "vsock");
    if (json_is_object(config) && !json_is_object(vsock)) {
        arguments->vsock = VM_VSOCK_NONE;
        return true;
    }
    char path[VMM_PATH_SIZE];
    if (!vmm_arguments_set_path(path, json_string_value(json_object_get(vsock, path_key))))
        return false;
    TEXT_COPY(arguments->socket_path, path);
    arguments->vsock = VM_VSOCK_HYBRID;
    double cid = json_number_value(json_object_get(vsock, cid_key));
    set_cid(arguments, cid > 0 && cid < UINT32_MAX ? (uint64_t)cid : 0);
    return true;
}

/* Both VMMs write unsigned 64-bit numbers, which can be too large for the library's integers. */
static json_t *load_json(const void *bytes, size_t size)
{
    return json_loadb(bytes, size, JSON_DECODE_INT_AS_REAL, NULL);
}

bool vmm_arguments_add_firecracker_config(const void *bytes, size_t size, struct vmm_arguments *arguments)
{
    json_t *config = load_json(bytes, size);
    bool is_known = take_hybrid_device(config, "uds_path", "guest_cid", arguments);
    json_decref(config);
    return is_known;
}

bool vmm_arguments_add_cloud_hypervisor_info(const void *bytes, size_t size, struct vmm_arguments *arguments)
{
    json_t *info = load_json(bytes, size);
    bool is_known = take_hybrid_device(json_object_get(info, "config"), "socket", "cid", arguments);
    json_decref(info);
    return is_known;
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

/* The value of `key`, or else the first item if that has no key. */
static bool get_main_parameter(const char *list, const char *key, char *value, size_t size)
{
    if (get_parameter(list, key, value, size))
        return true;
    size_t length = list ? strcspn(list, "=,") : 0;
    return length && list[length] != '=' && text_format(value, size, "%.*s", (int)length, list);
}

/* Kata gives each sandbox a folder, and has QEMU call it "sandbox-ID". Its two runtimes name the socket
 * differently. */
static void name_kata_sandbox(struct vmm_arguments *arguments)
{
    char id[VM_NAME_SIZE];
    if (!vmm_path_folder(arguments->control_path, "clh-api.sock", id) &&
        !vmm_path_folder(arguments->control_path, "ch-api.sock", id))
        return;
    arguments->manager = VM_MANAGER_KATA;
    vmm_arguments_set_platform_name(arguments, id, strlen(id));
    TEXT_FORMAT(arguments->alias, "sandbox-%s", id);
}

static void parse_cloud_hypervisor(const word_vec *words, struct vmm_arguments *arguments)
{
    char value[VMM_PATH_SIZE + 1] = "";
    const char *platform = find_flag(words, "--platform");
    if (get_parameter(platform, "uuid", value, sizeof value) ||
        get_parameter(platform, "system_uuid", value, sizeof value))
        vmm_arguments_set_uuid(arguments, value);

    const char *api = find_flag(words, "--api-socket");
    if (get_main_parameter(api, "path", value, sizeof value))
        vmm_arguments_set_path(arguments->control_path, value);
    name_kata_sandbox(arguments);

    const char *vsock = find_flag(words, "--vsock");
    uint64_t cid;
    if (get_parameter(vsock, "cid", value, sizeof value) && parse_u64(value, &cid))
        set_cid(arguments, cid);
    if (get_parameter(vsock, "socket", value, sizeof value) &&
        vmm_arguments_set_path(arguments->socket_path, value))
        arguments->vsock = VM_VSOCK_HYBRID;
    else if (vsock || api || find_flag(words, "--restore"))
        arguments->vsock = VM_VSOCK_HIDDEN;
}

/* crosvm has "--vsock [cid=]CID[,...]" and the older "--cid CID". kvmtool has "--vsock CID". */
static void parse_crosvm_or_kvmtool(const word_vec *words, struct vmm_arguments *arguments)
{
    const char *name = find_flag(words, "--name"), *vsock = find_flag(words, "--vsock");
    if (name)
        vmm_arguments_set_platform_name(arguments, name, strlen(name));
    vsock = vsock ? vsock : find_flag(words, "--cid");
    char value[32];
    uint64_t cid;
    if (vsock && !(get_main_parameter(vsock, "cid", value, sizeof value) && parse_u64(value, &cid) &&
                   vmm_arguments_set_vhost_cid(arguments, cid)))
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
    if (text_after(program, "crosvm"))
        return VMM_CROSVM;
    if (text_after(program, "lkvm") || text_equal(program, "kvmtool"))
        return VMM_KVMTOOL;
    if (qemu_arguments_recognise(words->items, words->count))
        return VMM_QEMU;
    if (find_flag(words, "--api-sock") || find_flag(words, "--start-time-us") ||
        (find_flag(words, "--no-api") && find_flag(words, "--config-file")))
        return VMM_FIRECRACKER;
    char value[2];
    if (find_flag(words, "--api-socket") || get_parameter(find_flag(words, "--cpus"), "boot", value, 2) ||
        get_parameter(find_flag(words, "--vsock"), "socket", value, 2))
        return VMM_CLOUD_HYPERVISOR;
    /* microvm.nix replaces the program's name. Of these two, only kvmtool takes the kernel through a flag. */
    if (text_after(program, "microvm@") && words->count > 1 && text_equal(words->items[1], "run"))
        return find_flag(words, "--kernel") || find_flag(words, "-k") ? VMM_KVMTOOL : VMM_CROSVM;
    return VMM_UNKNOWN;
}

void vmm_arguments_parse(const void *bytes, size_t size, struct vmm_arguments *arguments,
                         struct vmm_files *files)
{
    *files = (struct vmm_files){0};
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
        qemu_arguments_parse(words.items, words.count, arguments, files);
    else if (arguments->kind == VMM_FIRECRACKER)
        parse_firecracker(&words, arguments, files);
    else if (arguments->kind == VMM_CLOUD_HYPERVISOR)
        parse_cloud_hypervisor(&words, arguments);
    else if (arguments->kind != VMM_UNKNOWN)
        parse_crosvm_or_kvmtool(&words, arguments);
    const char *microvm = text_after(arguments->program, "microvm@");
    if (microvm)
        vmm_arguments_set_platform_name(arguments, microvm, strlen(microvm));
    VEC_FREE(&words);
}
