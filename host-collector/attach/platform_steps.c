#include "attach/platform_steps.h"

#include "base/text.h"

/* A VMM chooses its own names, so only harmless ones go into commands that the user may paste. */
static const char *word_or(const char *text, const char *placeholder)
{
    return text_is_shell_word(text) ? text : placeholder;
}

static uint32_t free_cid(const struct guest *guest, uint32_t wanted)
{
    for (bool is_taken = true; is_taken; wanted += is_taken) {
        is_taken = false;
        VEC_EACH(vm, fleet_host_vms(guest->fleet))
            is_taken |= vm->cid == wanted;
    }
    return wanted;
}

static void print_proxmox_device(FILE *out, const struct guest *guest)
{
    const char *number = word_or(guest->vm.own_id, "VMID");
    unsigned long vmid = strtoul(number, NULL, 10);
    fprintf(out,
            "Add a vsock device to the VM's args, beside any that it has, and power the VM off and on:\n"
            "     qm set %s --args '-device vhost-vsock-pci,guest-cid=%u'\n"
            "   Give each clone another CID in the same way. A device that is plugged in through the monitor "
            "would break live migration.\n",
            number,
            free_cid(guest, vmid >= ADDRESS_FIRST_GUEST_CID && vmid <= INT32_MAX ? (uint32_t)vmid
                                                                                 : ADDRESS_FIRST_GUEST_CID));
}

static void print_device(FILE *out, const struct guest *guest)
{
    const struct vm_process *vm = &guest->vm;
    uint32_t cid = free_cid(guest, ADDRESS_FIRST_GUEST_CID);
    if (vm->manager == VM_MANAGER_PROXMOX)
        print_proxmox_device(out, guest);
    else if (vm->manager == VM_MANAGER_OTHER_LIBVIRT)
        fprintf(out,
                "Plug in a vsock device, as the user whose libvirt runs the VM:\n"
                "     echo \"<vsock model='virtio'><cid auto='yes'/></vsock>\" | virsh -c qemu:///session "
                "attach-device %s /dev/stdin --live\n"
                "   Under KubeVirt, set spec.domain.devices.autoattachVSOCK: true instead, which needs the "
                "feature gate VSOCK, and restart the VM.\n",
                word_or(vm->identity.uuid, "DOMAIN"));
    else if (vm->manager == VM_MANAGER_MULTIPASS)
        fputs("Multipass has no setting for a vsock device. Inside the guest, \"vmperf stat --local\" needs "
              "none.\n",
              out);
    else if (text_equal(vm->vmm, "firecracker"))
        fputs("Firecracker cannot plug in a vsock device. Start the VM again, and before it boots, run:\n"
              "     curl --unix-socket API-SOCKET -X PUT http://localhost/vsock -d '{\"guest_cid\": 3, "
              "\"uds_path\": \"v.sock\"}'\n"
              "   or put that object in its --config-file, as \"vsock\".\n",
              out);
    else if (text_equal(vm->vmm, "cloud-hypervisor"))
        fprintf(out,
                "Plug in a vsock device:\n     ch-remote --api-socket API-SOCKET add-vsock "
                "cid=3,socket=/run/vsock-%u.sock\n",
                vm->identity.pid);
    else if (text_equal(vm->vmm, "crosvm") || text_equal(vm->vmm, "kvmtool"))
        fprintf(out, "Start the VM again with a vsock device: add --vsock %u to its command line.\n", cid);
    else if (text_equal(vm->vmm, "qemu"))
        fprintf(out,
                "Plug in a vsock device, in QEMU's monitor. On q35 and arm64, add bus= with a free PCIe root "
                "port:\n"
                "     device_add vhost-vsock-pci,id=vsock0,guest-cid=%u\n"
                "   or start the VM again with -device vhost-vsock-pci,guest-cid=%u\n",
                cid, cid);
    else
        fputs("Give the VM a virtio vsock device. vmperf does not know this VMM's settings.\n", out);
}

/* The alias is PROJECT/NAME. */
static void print_incus_agent(FILE *out, const struct vm_identity *vm, const char *agent)
{
    char alias[VM_NAME_SIZE];
    vm_next_alias(vm, &(size_t){0}, alias);
    alias[strcspn(alias, "/")] = '\0';
    const char *project = word_or(alias, "PROJECT"), *name = word_or(vm->name, "NAME");
    fprintf(out,
            "Copy the agent in and start it. For LXD, write lxc in place of incus:\n"
            "     incus --project %s file push --mode 0755 %s %s/usr/local/bin/vmperf-agent\n"
            "     incus --project %s exec %s -- systemd-run --unit vmperf-agent /usr/local/bin/vmperf-agent "
            "serve\n",
            project, agent, name, project, name);
}

static void print_agent(FILE *out, const struct guest *guest, const char *agent)
{
    const struct vm_process *vm = &guest->vm;
    bool is_hybrid = text_equal(vm->vmm, "firecracker") || text_equal(vm->vmm, "cloud-hypervisor");
    if (vm->manager == VM_MANAGER_INCUS) {
        print_incus_agent(out, &vm->identity, agent);
        return;
    }
    if (vm->manager == VM_MANAGER_KATA)
        fprintf(out, "Add %s to Kata's guest image, and have it run as root:\n", agent);
    else
        fprintf(out, "Copy %s into the guest, and run it there as root:\n", agent);
    fprintf(out, "     vmperf-agent serve%s\n", is_hybrid ? " --any-host-port" : "");
}

void platform_steps_print(FILE *out, const struct guest *guest, const char *agent)
{
    const struct vm_process *vm = &guest->vm;
    int step = 1;
    if (vm->vsock == VM_VSOCK_NONE) {
        fprintf(out, "%d. ", step++);
        print_device(out, guest);
    }
    fprintf(out, "%d. ", step++);
    print_agent(out, guest, agent);

    char word[VM_NAME_SIZE];
    guest_shell_word(guest, word);
    fprintf(out, "%d. Measure:\n     vmperf stat --vm %s -n PROCESS\n", step, word);
    if (vm->vsock != VM_VSOCK_VHOST && vm->vsock != VM_VSOCK_HYBRID)
        fprintf(out,
                "   If vmperf cannot tell where the device is, add --agent %s=vsock:CID, or --agent "
                "%s=hybrid:SOCKET.\n",
                word, word);
}
