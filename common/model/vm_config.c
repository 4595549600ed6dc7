#include "model/vm_config.h"

#include <netinet/ether.h>
#include <string.h>

#include "base/text.h"

/* Each kind of device starts with its id. */
static void *find_or_add(void *items, size_t size, const char *id)
{
    static _Thread_local union {
        struct config_disk disk;
        struct config_nic nic;
    } spare;
    char wanted[VM_CONFIG_NAME_SIZE];
    TEXT_COPY(wanted, id[0] ? id : "?");
    for (size_t i = 0; i < VM_CONFIG_DEVICES_MAX; i++) {
        char *item = (char *)items + i * size;
        if (!item[0])
            text_copy(item, VM_CONFIG_NAME_SIZE, wanted);
        if (text_equal(item, wanted))
            return item;
    }
    return memset(&spare, 0, sizeof spare);
}

struct config_disk *vm_config_disk(struct vm_config *config, const char *id)
{
    return find_or_add(config->disks, sizeof *config->disks, id);
}

struct config_controller *vm_config_controller(struct vm_config *config, const char *id)
{
    return find_or_add(config->controllers, sizeof *config->controllers, id);
}

struct config_nic *vm_config_nic(struct vm_config *config, const char *id)
{
    return find_or_add(config->nics, sizeof *config->nics, id);
}

const struct config_controller *vm_config_controller_of(const struct vm_config *config,
                                                        const struct config_disk *disk)
{
    CONFIG_EACH(controller, config->controllers)
        if (!disk->controller[0] || text_equal(controller->id, disk->controller))
            return controller;
    return NULL;
}

static void mend_name(char name[VM_CONFIG_NAME_SIZE])
{
    char copy[VM_CONFIG_NAME_SIZE];
    TEXT_FORMAT(copy, "%.*s", VM_CONFIG_NAME_SIZE - 1, name);
    text_clean(name, VM_CONFIG_NAME_SIZE, copy);
}

void vm_config_mend(struct vm_config *config)
{
    for (size_t i = 0; i < VM_CONFIG_DEVICES_MAX; i++) {
        mend_name(config->disks[i].id);
        mend_name(config->disks[i].controller);
        mend_name(config->controllers[i].id);
        mend_name(config->nics[i].id);
        mend_name(config->nics[i].model);
        config->nics[i].mac &= (UINT64_C(1) << 48) - 1;
    }
}

uint64_t mac_parse(const char *text)
{
    struct ether_addr address;
    uint64_t mac = 0;
    for (size_t i = ether_aton_r(text, &address) ? 0 : ETH_ALEN; i < ETH_ALEN; i++)
        mac = mac << 8 | address.ether_addr_octet[i];
    return mac;
}
