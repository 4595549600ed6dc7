#include "libvirt/domain_xml.h"

#include <expat.h>

#include "base/parse.h"
#include "base/text.h"
#include "base/vec.h"
#include "io/address.h"
#include "libvirt/domain_devices.h"

/* Expat gives an element that has a namespace as "NAMESPACE NAME". */
#define NAMESPACE_SEPARATOR ' '
#define NOVA_NAMESPACE "http://openstack.org/xmlns/libvirt/nova/"

enum {
    DEPTH_MAX = 8,
    PCI_BUSES = 256,
    SLOTS_PER_BUS = 32,
};

struct domain_reader {
    XML_Parser parser;
    struct libvirt_domain *domain;
    struct device_reader devices;
    bool has_domain;
    bool in_apparmor_label;
    /* For each PCI bus, a bit for each slot that takes a virtio device, and for each that is in use. */
    uint32_t pci_slots[PCI_BUSES], used_pci_slots[PCI_BUSES];
    uint32_t controller; /* the bus of the last PCI controller */
    bool has_pci, has_pci_express;

    /* The open elements, as in "/domain/devices/vsock". The path is not kept below DEPTH_MAX. */
    size_t depth;
    char path[256];
    size_t path_lengths[DEPTH_MAX];
    char text[512]; /* since the last start tag */
};

/* 0 unless it is a number from `least` to one below UINT32_MAX. */
static uint32_t number_attribute(const char **attributes, const char *name, uint32_t least)
{
    uint64_t value;
    return parse_u64(xml_attribute(attributes, name), &value) && value >= least && value < UINT32_MAX
               ? (uint32_t)value
               : 0;
}

/* The path of the innermost open element below the domain. One that is elsewhere has a path like no other. */
static const char *place_of(const struct domain_reader *reader)
{
    const char *wrapped = text_after(reader->path, "/domstatus");
    const char *rest = text_after(wrapped ? wrapped : reader->path, "/domain");
    return reader->depth <= DEPTH_MAX && rest ? rest : "-";
}

static bool is_at(const struct domain_reader *reader, const char *path)
{
    return text_equal(place_of(reader), path);
}

static enum vm_state state_named(const char *name)
{
    if (text_equal(name, "running") || text_equal(name, "blocked"))
        return VM_STATE_RUNNING;
    return text_equal(name, "paused") || text_equal(name, "pmsuspended") ? VM_STATE_PAUSED : VM_STATE_UNKNOWN;
}

/* On a machine with PCI Express, libvirt plugs a virtio device only into a port, which has one slot. */
static void take_pci_controller(struct domain_reader *reader, const char **attributes)
{
    const char *model = xml_attribute(attributes, "model");
    reader->has_pci = true;
    reader->has_pci_express |= text_equal(model, "pcie-root");
    reader->controller = number_attribute(attributes, "index", 0) % PCI_BUSES;
    if (text_equal(model, "pcie-root-port") || text_equal(model, "pcie-switch-downstream-port"))
        reader->pci_slots[reader->controller] = 1;
    else if (!reader->has_pci_express && (text_equal(model, "pci-root") || text_equal(model, "pci-bridge")))
        reader->pci_slots[reader->controller] = UINT32_MAX << (reader->controller ? 1 : 2);
}

static bool has_free_pci_slot(const struct domain_reader *reader)
{
    for (size_t bus = 0; bus < PCI_BUSES; bus++)
        if (reader->pci_slots[bus] & ~reader->used_pci_slots[bus])
            return true;
    return !reader->has_pci;
}

static void take_attributes(struct domain_reader *reader, const char **attributes)
{
    struct libvirt_domain *domain = reader->domain;
    if (reader->depth == 1 && text_equal(reader->path, "/domstatus")) {
        domain->pid = number_attribute(attributes, "pid", 1);
        domain->state = state_named(xml_attribute(attributes, "state"));
    } else if (is_at(reader, "")) {
        reader->has_domain = true;
    } else if (is_at(reader, "/seclabel")) {
        reader->in_apparmor_label = text_equal(xml_attribute(attributes, "model"), "apparmor");
    } else if (is_at(reader, "/devices/controller") && text_equal(xml_attribute(attributes, "type"), "pci")) {
        take_pci_controller(reader, attributes);
    } else if (is_at(reader, "/devices/controller/target") &&
               text_equal(xml_attribute(attributes, "hotplug"), "off")) {
        reader->pci_slots[reader->controller] = 0;
    } else if (text_ends_with(reader->path, "/address") &&
               text_equal(xml_attribute(attributes, "type"), "pci") && !strstr(reader->path, "/source/")) {
        reader->used_pci_slots[number_attribute(attributes, "bus", 0) % PCI_BUSES] |=
            1U << number_attribute(attributes, "slot", 0) % SLOTS_PER_BUS;
    } else if (is_at(reader, "/devices/vsock")) {
        domain->has_vsock = true;
    } else if (is_at(reader, "/devices/vsock/cid")) {
        domain->cid = number_attribute(attributes, "address", ADDRESS_FIRST_GUEST_CID);
    } else if (is_at(reader, "/devices/vsock/alias")) {
        domain->vsock_is_own = text_equal(xml_attribute(attributes, "name"), DOMAIN_OWN_VSOCK_ALIAS);
    } else if (is_at(reader, "/devices/channel/target") &&
               text_equal(xml_attribute(attributes, "name"), "org.qemu.guest_agent.0")) {
        domain->has_guest_agent_channel = true;
        domain->guest_agent_is_disconnected = text_equal(xml_attribute(attributes, "state"), "disconnected");
    }
}

static void on_start(void *context, const char *name, const char **attributes)
{
    struct domain_reader *reader = context;
    reader->text[0] = '\0';
    if (reader->depth++ >= DEPTH_MAX)
        return;
    reader->path_lengths[reader->depth - 1] = strlen(reader->path);
    /* Nova's namespace ends with a version. */
    const char *local = text_after(name, NOVA_NAMESPACE) ? strrchr(name, NAMESPACE_SEPARATOR) : NULL;
    TEXT_APPEND(reader->path, "/%s%s", local ? "nova:" : "", local ? local + 1 : name);
    take_attributes(reader, attributes);
    device_reader_start(&reader->devices, place_of(reader), attributes, &reader->domain->config);
}

static void on_text(void *context, const char *text, int length)
{
    struct domain_reader *reader = context;
    TEXT_APPEND(reader->text, "%.*s", length, text);
}

static void take_disk_limit(struct domain_reader *reader, const char *name)
{
    for (enum disk_limit kind = 0; kind < LIMIT_KINDS; kind++) {
        char path[64];
        uint64_t value;
        if (text_equal(name, disk_limit_names[kind].libvirt) &&
            TEXT_FORMAT(path, "/devices/disk/iotune/%s", name) && is_at(reader, path) &&
            parse_u64(reader->text, &value))
            disk_limits_add(&reader->domain->disk_limits, kind, value);
    }
}

static void on_end(void *context, const char *name)
{
    struct domain_reader *reader = context;
    struct libvirt_domain *domain = reader->domain;
    device_reader_end(&reader->devices, place_of(reader), reader->text, &domain->config);
    if (is_at(reader, "/name"))
        TEXT_CLEAN(domain->name, reader->text);
    else if (is_at(reader, "/uuid"))
        TEXT_CLEAN(domain->uuid, reader->text);
    else if (is_at(reader, "/metadata/nova:instance/nova:name"))
        TEXT_CLEAN(domain->openstack_name, reader->text);
    else if (is_at(reader, "/seclabel/label") && reader->in_apparmor_label)
        TEXT_CLEAN(domain->apparmor_profile, reader->text);
    else
        take_disk_limit(reader, name);
    if (--reader->depth < DEPTH_MAX)
        reader->path[reader->path_lengths[reader->depth]] = '\0';
}

/* libvirt writes no document type, and without one there are no entities to expand. */
static void on_document_type(void *context, const char *name, const char *system, const char *public,
                             int has_subset)
{
    (void)name, (void)system, (void)public, (void)has_subset;
    XML_StopParser(((struct domain_reader *)context)->parser, XML_FALSE);
}

int libvirt_domain_parse(const void *bytes, size_t size, struct libvirt_domain *domain, struct error *error)
{
    memset(domain, 0, sizeof *domain);
    if (size > DOMAIN_XML_MAX)
        return error_set(error, "the domain's XML is too large");
    struct domain_reader reader = {.parser = XML_ParserCreateNS(NULL, NAMESPACE_SEPARATOR), .domain = domain};
    if (!reader.parser)
        return error_set(error, "cannot create an XML parser");
    XML_SetUserData(reader.parser, &reader);
    XML_SetElementHandler(reader.parser, on_start, on_end);
    XML_SetCharacterDataHandler(reader.parser, on_text);
    XML_SetStartDoctypeDeclHandler(reader.parser, on_document_type);
    int result = 0;
    if (XML_Parse(reader.parser, bytes, (int)size, XML_TRUE) != XML_STATUS_OK)
        result = error_set(error, "the domain's XML: %s", XML_ErrorString(XML_GetErrorCode(reader.parser)));
    else if (!reader.has_domain)
        result = error_set(error, "the XML does not describe a domain");
    XML_ParserFree(reader.parser);
    domain->has_free_pci_slot = has_free_pci_slot(&reader);
    vm_config_mend(&domain->config);
    if (result < 0)
        memset(domain, 0, sizeof *domain);
    return result;
}
