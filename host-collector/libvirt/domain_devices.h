/* The disks, network cards and memory in a libvirt domain's XML. Private to domain_xml.c. */
#pragma once

#include "model/vm_config.h"

/* All zeroes to start. */
struct device_reader {
    struct config_disk disk;
    struct config_controller *controller;
    struct config_nic nic;
    bool is_9p;
};

/* Empty if there is none such. */
const char *xml_attribute(const char **attributes, const char *name);

/* `path` is the element's below the domain, such as "/devices/disk". */
void device_reader_start(struct device_reader *reader, const char *path, const char **attributes,
                         struct vm_config *config);
void device_reader_end(const struct device_reader *reader, const char *path, const char *text,
                       struct vm_config *config);
