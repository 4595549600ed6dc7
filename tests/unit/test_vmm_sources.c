/* Where discovery looks beyond the command line: libvirt's XML, QEMU's configuration files, and the VMMs'
 * APIs. */
#include "analysis/vm_match.h"
#include "base/file.h"
#include "base/text.h"
#include "libvirt/domain_xml.h"
#include "parser/qemu_config.h"
#include "parser/vmm_dialogue.h"
#include "support/random.h"
#include "support/unit.h"

static byte_vec read_fixture(const char *name)
{
    byte_vec text = {0};
    assert_int_equal(file_read_all(&text, 1 << 16, FIXTURES "/vmm/%s", name), 0);
    return text;
}

static void a_status_file_is_understood(void **state)
{
    (void)state;
    byte_vec xml = read_fixture("libvirt-status.xml");
    struct libvirt_domain domain;
    assert_int_equal(libvirt_domain_parse(xml.items, xml.count, &domain, NULL), 0);
    assert_int_equal(domain.pid, 4121);
    assert_int_equal(domain.state, VM_STATE_PAUSED);
    assert_int_equal(domain.cid, 4000000000U);
    assert_string_equal(domain.name, "instance-0000a3f1");
    assert_string_equal(domain.openstack_name, "shop <eu>\\x0a1");
    assert_string_equal(domain.apparmor_profile, "libvirt-6b1e4c52");
    assert_true(domain.vsock_is_own && domain.has_guest_agent_channel && domain.guest_agent_is_disconnected);

    assert_int_equal(libvirt_domain_parse(xml.items, xml.count - 5, &domain, NULL), -1);
    assert_int_equal(domain.cid, 0);
    static const char *const refused[] = {"", "<network/>",
                                          "<!DOCTYPE domain [<!ENTITY a 'b'>]><domain>&a;</domain>"};
    for (size_t i = 0; i < ARRAY_COUNT(refused); i++)
        assert_int_equal(libvirt_domain_parse(refused[i], strlen(refused[i]), &domain, NULL), -1);
    VEC_FREE(&xml);
}

#define CONTROLLER(index, model) "<controller type='pci' index='" #index "' model='" model "'>"
#define Q35 CONTROLLER(0, "pcie-root") "</controller>" CONTROLLER(1, "pcie-root-port")
#define AT_BUS_1 "<address type='pci' bus='0x01' slot='0x00'/>"

static void a_disks_limits_are_those_of_iotune(void **state)
{
    (void)state;
    static const char xml[] =
        "<domain><blkiotune><device><read_iops_sec>9</read_iops_sec></device></blkiotune>"
        "<devices><disk><iotune><total_iops_sec>50</total_iops_sec>"
        "<total_iops_sec_max>900</total_iops_sec_max></iotune></disk></devices></domain>";
    const struct disk_limits expected = {{{LIMIT_IOPS, 50}}};
    struct libvirt_domain domain;
    assert_int_equal(libvirt_domain_parse(xml, strlen(xml), &domain, NULL), 0);
    assert_memory_equal(&domain.disk_limits, &expected, sizeof expected);
}

static void a_free_pci_slot_is_seen(void **state)
{
    (void)state;
    static const struct {
        const char *devices;
        bool is_free;
    } cases[] = {
        {"", true},
        {CONTROLLER(0, "pci-root") "</controller><disk><address type='pci' bus='0x00' slot='0x04'/></disk>",
         true},
        {Q35 "</controller>", true},
        {Q35 "</controller><disk>" AT_BUS_1 "</disk>", false},
        {Q35 "</controller><hostdev><source>" AT_BUS_1 "</source></hostdev>", true},
        {Q35 "<target hotplug='off'/></controller>", false},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        char xml[1024];
        struct libvirt_domain domain;
        TEXT_FORMAT(xml, "<domain><devices>%s</devices></domain>", cases[i].devices);
        assert_int_equal(libvirt_domain_parse(xml, strlen(xml), &domain, NULL), 0);
        assert_int_equal(domain.has_free_pci_slot, cases[i].is_free);
    }
}

static void only_a_vsock_device_gives_a_cid(void **state)
{
    (void)state;
    byte_vec config = read_fixture("incus.conf");
    struct vmm_arguments vm = {0};
    qemu_config_parse(config.items, config.count, &vm);
    assert_int_equal(vm.vsock, VM_VSOCK_VHOST);
    assert_int_equal(vm.cid, 3141592653U);
    VEC_FREE(&config);
}

/* Feeds the answer in pieces of random sizes. `sent` gets all that is asked. */
static enum dialogue_status converse(enum vmm_kind kind, const char *answer, struct random *random,
                                     struct vmm_arguments *vm, char sent[512])
{
    byte_vec request = {0};
    struct vmm_dialogue *dialogue = vmm_dialogue_create(kind, &request);
    enum dialogue_status status = DIALOGUE_GOES_ON;
    for (size_t size; *answer && status == DIALOGUE_GOES_ON; answer += size) {
        size = 1 + random_below(random, strlen(answer));
        status = vmm_dialogue_feed(dialogue, answer, size, &request, vm);
    }
    VEC_PUSH(&request, '\0');
    text_copy(sent, 512, (const char *)request.items);
    VEC_FREE(&request);
    vmm_dialogue_destroy(dialogue);
    return status;
}

#define QMP_START "{\"QMP\": {}}\r\n{\"return\": {}}\r\n{\"error\": {}}\r\n{\"event\": \"STOP\"}\r\n"
#define QMP_DEVICE "{\"return\": [{\"name\": \"device[0]\", \"type\": \"child<vhost-vsock-pci>\"}]}\r\n"

static void answers_are_understood_however_they_arrive(void **state)
{
    (void)state;
    static const struct {
        enum vmm_kind kind;
        const char *answer, *asked;
        enum dialogue_status status;
        uint32_t cid;
    } cases[] = {
        {VMM_QEMU, QMP_START QMP_DEVICE "{\"return\": 42}\r\n", "/machine/peripheral-anon/device[0]",
         DIALOGUE_ANSWERED, 42},
        {VMM_QEMU, QMP_START QMP_DEVICE "{\"return\": 2}\r\n", "guest-cid", DIALOGUE_FAILED, 0},
        {VMM_QEMU, QMP_START "{\"return\": []}\r\n", "qom-list", DIALOGUE_FAILED, 0},
        {VMM_QEMU, "Debian GNU/Linux\r\nlogin: ", NULL, DIALOGUE_FAILED, 0},
        {VMM_FIRECRACKER,
         "HTTP/1.1 200 \r\nContent-Length: 40\r\n\r\n{\"vsock\":{\"guest_cid\":3,\"uds_path\":\"v\"}}",
         "GET /vm/config ", DIALOGUE_ANSWERED, 3},
        {VMM_FIRECRACKER, "HTTP/1.1 400 \r\nContent-Length: 2\r\n\r\n{}", "GET ", DIALOGUE_FAILED, 0},
        {VMM_CLOUD_HYPERVISOR,
         "HTTP/1.1 200 \r\nContent-Length: 43\r\n\r\n{\"config\":{\"vsock\":{\"cid\":9,\"socket\":\"v\"}}}",
         "GET /api/v1/vm.info ", DIALOGUE_ANSWERED, 9},
        {VMM_CLOUD_HYPERVISOR, "HTTP/1.1 200 \r\nContent-Length: 2\r\n\r\n{}", "GET ", DIALOGUE_FAILED, 0},
    };
    struct random random = random_seeded(1);
    for (size_t round = 0; round < 100 * ARRAY_COUNT(cases); round++) {
        size_t i = round % ARRAY_COUNT(cases);
        struct vmm_arguments vm = {0};
        char sent[512];
        assert_int_equal(converse(cases[i].kind, cases[i].answer, &random, &vm, sent), cases[i].status);
        assert_int_equal(vm.cid, cases[i].cid);
        assert_true(cases[i].asked ? strstr(sent, cases[i].asked) != NULL : !sent[0]);
    }
}

static void an_alias_matches_as_a_name_does(void **state)
{
    (void)state;
    struct vm_identity vm = {.name = "mail", .id = "a1", .pid = 900};
    static const char *const offered[] = {"104", "mail", "", "104", "two\nlines"};
    for (size_t i = 0; i < ARRAY_COUNT(offered); i++)
        vm_add_alias(&vm, offered[i]);
    assert_string_equal(vm.aliases, "104\ntwo\\x0alines\n");
    assert_int_equal(vm_match("104", &vm), VM_MATCH_BY_NAME);
    assert_int_equal(vm_match("two*", &vm), VM_MATCH_BY_NAME);
    assert_int_equal(vm_match("10", &vm) | vm_match("id:104", &vm) | vm_match("pid:104", &vm), 0);

    struct vm_search search = {.pattern = "104"};
    struct error error;
    vm_search_offer(&search, &vm);
    vm_search_offer(&search, &(struct vm_identity){.name = "db", .id = "b2", .pid = 104});
    assert_int_equal(vm_search_finish(&search, &error), -1);
    assert_non_null(strstr(error.text, "ambiguous"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_status_file_is_understood),
        cmocka_unit_test(a_disks_limits_are_those_of_iotune),
        cmocka_unit_test(a_free_pci_slot_is_seen),
        cmocka_unit_test(only_a_vsock_device_gives_a_cid),
        cmocka_unit_test(answers_are_understood_however_they_arrive),
        cmocka_unit_test(an_alias_matches_as_a_name_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
